"""Metered calls to a model API, under a budget that is kept on disk."""

import json
import os
import socket
import statistics
import time

from benchmarks import servers
from benchmarks.load import BenchError, Load, request
from benchmarks.report import Target, lower_quartile
from benchmarks.rig import LOAD_CORE, Bench, Contender, Server, need_open_files
from benchmarks.scenarios import scenario

POLICY = """
[identity.keys]
file = "keys.csv"
[response]
style = "openai"
[limits.budget]
spend = "1000000 USD"
window = "month"
[limits.context]
characters = 800_000
[pricing]
currency = "USD"
models.small = { input = "0.50", cached_input = "0.05", output = "1.50", hidden_reasoning = false }
"""
ANSWER = json.dumps(
    {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "model": "small",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 40, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 8}},
    }
)
EVENT = b'data: {"id":"chatcmpl-1","choices":[{"index":0,"delta":{"content":"Hi"}}],"usage":null}\n\n'
CHUNK = b"%x\r\n%b\r\n" % (len(EVENT), EVENT)
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
LINE = 'A line of a prompt, with "quotes" and a word like Gewässer in it.\n'
STREAMS = 5_000
EVENTS_A_ROUND = 1_000


def chat(key: str, characters: int = 160, *, stream: bool = False) -> bytes:
    text = (LINE * (characters // len(LINE) + 1))[:characters]
    body = {
        "model": "small",
        "stream": stream,
        "max_tokens": 100,
        "messages": [{"role": "user", "content": text}],
    }
    headers = {"X-API-Key": key, "Content-Type": "application/json"}
    return request("/v1/chat/completions", headers, json.dumps(body, ensure_ascii=False).encode())


def cost_against_haproxy(bench: Bench, load: Load) -> tuple[float, float]:
    upstream = servers.upstream(bench, ANSWER)
    results = bench.compare(
        Contender(servers.pegel(bench, upstream, POLICY), load),
        Contender(servers.haproxy(bench, upstream), load),
    )
    return results["Pegel"].cpu_us, results["Pegel"].cpu_us / results["HAProxy"].cpu_us


@scenario
def metered(bench: Bench) -> list[Target]:
    """A chat call whose hold is committed before it is forwarded, beside HAProxy passing it on"""
    _, ratio = cost_against_haproxy(bench, Load([chat(key) for key in servers.KEYS.values()]))
    return [Target("Cost of a metered call, against HAProxy", ratio, at_most=3)]


@scenario
def long_prompt(bench: Bench) -> list[Target]:
    """The same with a prompt of 800,000 characters"""
    cpu_us, ratio = cost_against_haproxy(bench, Load([chat(servers.KEYS["k0"], 800_000)], connections=4))
    return [
        Target("CPU time for an 800,000-character prompt", cpu_us / 1000, " ms"),
        Target("The same, against HAProxy", ratio),
    ]


def read_until(connection: socket.socket, end: bytes) -> None:
    read = b""
    while end not in read[-len(end) - 2 :]:
        more = connection.recv(65_536)
        if not more:
            raise BenchError(f"a connection closed after {read!r}")
        read += more


class Provider:
    """An upstream inside this process, so that one clock sees both ends of a stream."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.listener = bench.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(30)
        self.server = Server("upstream", os.getpid(), self.listener.getsockname()[1])
        bench.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, {LOAD_CORE})

    def open_stream(self, through: Server, key: str) -> tuple[socket.socket, socket.socket]:
        """The provider's and the client's end of a stream, after its first event."""
        client = self.bench.enter_context(socket.create_connection(("127.0.0.1", through.port), timeout=30))
        client.sendall(chat(key, stream=True))
        provider = self.bench.enter_context(self.listener.accept()[0])
        provider.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        read_until(provider, b'"}]}')
        provider.sendall(STREAM_HEAD + CHUNK)
        read_until(client, EVENT)
        return provider, client


def median_delay_us(provider: socket.socket, client: socket.socket) -> float:
    delays = []
    for _ in range(EVENTS_A_ROUND):
        sent = time.perf_counter_ns()
        provider.sendall(CHUNK)
        read_until(client, EVENT)
        delays.append(time.perf_counter_ns() - sent)
    return statistics.median(delays) / 1000


@scenario
def event_delay(bench: Bench) -> list[Target]:
    """The time that a streamed event takes longer than on a direct connection"""
    provider = Provider(bench)
    ways = [provider.server, servers.pegel(bench, provider.server, POLICY)]
    ends = [provider.open_stream(way, servers.KEYS["k0"]) for way in ways]
    rounds = [[median_delay_us(*pair) for pair in ends] for _ in range(bench.rounds)]
    direct, pegel = map(lower_quartile, zip(*rounds, strict=True))
    return [Target("Delay added to a streamed event", pegel - direct, " µs")]


@scenario
def streams(bench: Bench) -> list[Target]:
    """Resident memory with 5,000 metered streams open"""
    need_open_files(3 * STREAMS)
    provider = Provider(bench)
    pegel = servers.pegel(bench, provider.server, POLICY)
    before = pegel.memory_bytes()
    ends = [provider.open_stream(pegel, key) for key in list(servers.KEYS.values())[:STREAMS]]
    for sender, client in ends * 10:
        sender.sendall(CHUNK)
        read_until(client, EVENT)
    each = (pegel.memory_bytes() - before) / STREAMS
    return [Target("Memory for each open stream", each / 1000, " kB", at_most=64)]
