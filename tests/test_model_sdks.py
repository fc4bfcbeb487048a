"""The official OpenAI and Anthropic SDKs, through the gateway, against a mock provider."""

import json
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import anthropic
import openai
import pytest

from benchmarks import servers
from benchmarks.rig import REPOSITORY, Bench, Server

KEY = servers.KEYS["k0"]
PROMPT = [{"role": "user", "content": "Hi"}]
POLICY = """
[identity.keys]
file = "keys.csv"

[upstreams.provider]
url = "{provider}"
routes = ["/v1/*"]
headers = {{ Authorization = "Bearer provider-key" }}

[response]
style = "{style}"

[limits.budget]
spend = "1 USD"
window = "month"

[pricing]
currency = "USD"
models.small = {{ input = "100", output = "1000", max_output_tokens = 100 }}
{more}
"""
# Every answer has 10 tokens of input and 50 of output.
COST = Decimal("0.051")
ONE_IN_TWO_SECONDS = '[limits.rate]\nrequests = 1\nwindow = "2s"\nsliding = true'

Json = dict[str, Any]


def chat_answer(request: Json) -> Json | list[Json]:
    usage = {"prompt_tokens": 10, "completion_tokens": 50, "total_tokens": 60}
    if not request.get("stream"):
        return {
            "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello"}}],
            "usage": usage,
        }
    chunks: list[Json] = [{"choices": [{"index": 0, "delta": {"content": text}}]} for text in ["Hel", "lo"]]
    wants_usage = request.get("stream_options", {}).get("include_usage")
    return [*chunks, {"choices": [], "usage": usage}] if wants_usage else chunks


def responses_answer(request: Json) -> Json | list[Json]:
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}
    response = {
        "status": "completed",
        "output": [message],
        "usage": {"input_tokens": 10, "output_tokens": 50},
    }
    delta = {"type": "response.output_text.delta", "delta": "Hello"}
    return (
        [delta, {"type": "response.completed", "response": response}] if request.get("stream") else response
    )


def messages_answer(request: Json) -> Json | list[Json]:
    def message(content: list[Json], output: int) -> Json:
        usage = {"input_tokens": 10, "output_tokens": output}
        return {"type": "message", "role": "assistant", "content": content, "usage": usage}

    if not request.get("stream"):
        return message([{"type": "text", "text": "Hello"}], 50)
    return [
        {"type": "message_start", "message": message([], 1)},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 50}},
        {"type": "message_stop"},
    ]


ANSWERS: dict[str, Callable[[Json], Json | list[Json]]] = {
    "/v1/chat/completions": chat_answer,
    "/v1/responses": responses_answer,
    "/v1/messages": messages_answer,
    "/v1/embeddings": lambda _: {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 510}},
}


class Provider(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls: list[dict[str, str]] = []


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_GET(self) -> None:
        self.answer("application/json", '{"data": []}')

    def do_POST(self) -> None:
        self.server.calls.append({name.lower(): value for name, value in self.headers.items()})
        answer = ANSWERS[self.path](json.loads(self.rfile.read(int(self.headers["content-length"]))))
        if isinstance(answer, dict):
            return self.answer("application/json", json.dumps(answer))
        names = [f"event: {event['type']}\n" if "type" in event else "" for event in answer]
        stream = "".join(
            f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, answer, strict=True)
        )
        return self.answer("text/event-stream", stream + ("" if names[0] else "data: [DONE]\n\n"))

    def answer(self, content_type: str, body: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body.encode())


@dataclass
class Gateway:
    url: str
    provider: Provider

    def openai(self) -> openai.OpenAI:
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=KEY)

    def anthropic(self) -> anthropic.Anthropic:
        return anthropic.Anthropic(base_url=self.url, api_key=KEY)

    def expect_calls_charged(self, calls: int) -> None:
        """Waits, since a settlement may follow its answer."""
        request = urllib.request.Request(f"{self.url}/v1/models", headers={"X-API-Key": KEY})
        deadline = time.monotonic() + 30
        while True:
            with urllib.request.urlopen(request) as answer:
                spent = 1 - Decimal(answer.headers["X-Budget-Remaining"])
            if spent == calls * COST:
                return
            assert time.monotonic() < deadline, f"{spent} is spent"
            time.sleep(0.02)


Start = Callable[..., Gateway]


@pytest.fixture
def start() -> Iterator[Start]:
    with Bench(REPOSITORY / "target/debug/pegel", rounds=1, seconds=1) as bench, Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=[0.01]).start()
        upstream = Server("provider", 0, provider.server_port)

        def start(style: str, more: str = "") -> Gateway:
            policy = POLICY.format(provider=upstream.url, style=style, more=more)
            return Gateway(servers.pegel(bench, upstream, policy).url, provider)

        yield start
        provider.shutdown()


def ask_openai(gateway: Gateway, max_tokens: int = 50) -> Any:  # noqa: ANN401
    chat = gateway.openai().chat.completions
    return chat.with_raw_response.create(model="small", messages=PROMPT, max_tokens=max_tokens)


def ask_anthropic(gateway: Gateway, max_tokens: int = 50) -> Any:  # noqa: ANN401
    messages = gateway.anthropic().messages
    return messages.with_raw_response.create(model="small", messages=PROMPT, max_tokens=max_tokens)


def test_openai_calls_work_and_are_charged(start: Start) -> None:
    gateway = start("openai")
    client = gateway.openai()
    assert ask_openai(gateway).parse().choices[0].message.content == "Hello"
    chunks = client.chat.completions.create(model="small", messages=PROMPT, stream=True)
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["Hel", "lo"]
    options = {"include_usage": True}
    *_, last = client.chat.completions.create(
        model="small", messages=PROMPT, stream=True, stream_options=options
    )
    assert last.usage.total_tokens == 60
    assert client.responses.create(model="small", input="Hi").output_text == "Hello"
    *_, completed = client.responses.create(model="small", input="Hi", stream=True)
    assert completed.response.output_text == "Hello"
    assert client.embeddings.create(model="small", input="Hi").data[0].embedding == [0.5]
    gateway.expect_calls_charged(6)


def test_anthropic_calls_work_and_are_charged(start: Start) -> None:
    gateway = start("anthropic")
    assert ask_anthropic(gateway).parse().content[0].text == "Hello"
    with gateway.anthropic().messages.stream(model="small", messages=PROMPT, max_tokens=90) as stream:
        assert stream.get_final_text() == "Hello"
    gateway.expect_calls_charged(2)
    for headers in gateway.provider.calls:
        assert headers["authorization"] == "Bearer provider-key"
        assert KEY not in str(headers)


def test_the_second_turn_of_a_tool_loop_needs_no_bound_on_hidden_input(start: Start) -> None:
    gateway = start("anthropic")
    caller = anthropic.types.DirectCaller(type="direct")
    call = anthropic.types.ToolUseBlock(type="tool_use", id="t1", name="bash", input={}, caller=caller)
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "ok"}
    gateway.anthropic().messages.create(
        model="small",
        max_tokens=50,
        tools=[{"type": "bash_20250124", "name": "bash"}],
        messages=[*PROMPT, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}],
    )
    gateway.expect_calls_charged(1)


@pytest.mark.parametrize(
    ("style", "ask", "limit_header"),
    [
        ("openai", ask_openai, "x-ratelimit-limit-requests"),
        ("anthropic", ask_anthropic, "anthropic-ratelimit-requests-limit"),
    ],
)
def test_a_rate_refusal_is_retried_once(
    start: Start, style: str, ask: Callable[..., Any], limit_header: str
) -> None:
    gateway = start(style, ONE_IN_TWO_SECONDS)
    answers = []
    # On a machine that stalls, a call may come late enough to need no retry.
    while not answers or answers[-1].retries_taken == 0:
        assert len(answers) < 5
        answers.append(ask(gateway))
    assert answers[-1].retries_taken == 1
    assert answers[-1].headers[limit_header] == "1"
    assert len(gateway.provider.calls) == len(answers)


@pytest.mark.parametrize(
    ("style", "ask", "error", "kind"),
    [
        ("openai", ask_openai, openai.RateLimitError, "insufficient_quota"),
        ("anthropic", ask_anthropic, anthropic.RateLimitError, "billing_error"),
    ],
)
def test_a_spent_budget_raises_at_once(
    start: Start, style: str, ask: Callable[..., Any], error: type[Any], kind: str
) -> None:
    gateway = start(style)
    ask(gateway)
    gateway.expect_calls_charged(1)
    with pytest.raises(error, match=r"0\.949 USD") as raised:
        ask(gateway, max_tokens=950)
    assert raised.value.request.headers["x-stainless-retry-count"] == "0"
    assert raised.value.response.json()["error"]["type"] == kind
    assert len(gateway.provider.calls) == 1
