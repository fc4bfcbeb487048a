"""The soak's policy, upstream and kinds of traffic."""

import json
from dataclasses import dataclass

from benchmarks import servers
from benchmarks.callers import Connection, Step, WrongAnswerError
from benchmarks.load import request
from benchmarks.rig import LOAD_CORE, Bench, Server
from benchmarks.scenarios import models

KEYS = list(servers.KEYS.values())
USAGE_EVENT = b'data: {"choices":[],"usage":{"prompt_tokens":40,"completion_tokens":30}}\n\ndata: [DONE]\n\n'


def policy(edition: int) -> str:
    """Each edition has another amount, and every second one has a further limit."""
    extra = '[limits.extra]\nrequests = 1000\nwindow = "1h"\nsliding = true\n' if edition % 2 else ""
    return f"""
        trusted_proxies = ["127.0.0.1"]
        store.keep_ledger = "1d"
        identity.keys.file = "keys.csv"
        idempotency.keep = "24h"
        [limits]
        minute = {{ requests = {1000 + edition}, window = "1m" }}
        day = {{ requests = 100_000, window = "day", sliding = true }}
        flood = {{ per = "ip", requests = 100_000, window = "1h", burst = 100_000 }}
        running = {{ concurrent = 100 }}
        scarce = {{ routes = ["/scarce"], per = "global", requests = 1, window = "month" }}
        tpm = {{ tokens = 1_000_000, window = "1m" }}
        budget = {{ routes = ["/v1/*", "/chat/*"], spend = "1000 USD", window = "day" }}
        {extra}
        [pricing]
        currency = "USD"
        models.small = {{ input = "0.50", output = "1.50", hidden_reasoning = false }}
    """


def upstream(bench: Bench) -> Server:
    """A stream takes about a second."""
    events = (models.EVENT * 30 + USAGE_EVENT).decode()
    locations = f"""
        location / {{ return 200 '{models.ANSWER}'; }}
        location /chat/ {{ default_type text/event-stream; limit_rate 2k; return 200 '{events}'; }}"""
    return servers.start_nginx(bench, "upstream", locations, core=LOAD_CORE)


def key(number: int) -> str:
    return KEYS[number % len(KEYS)]


def with_key(connection: Connection, number: int) -> None:
    connection.ask(request("/items", {"X-API-Key": key(number)}), 200)


def from_new_address(connection: Connection, number: int) -> None:
    connection.ask(request("/items", {"X-Forwarded-For": servers.address(number)}), 200)


def on_new_connection(connection: Connection, number: int) -> None:
    with_key(connection, number)
    connection.close()


def refused(connection: Connection, number: int) -> None:
    """The first request of a month passes."""
    scarce = request("/scarce", {"X-API-Key": key(number)})
    if connection.ask(scarce, 200, 429).status == 200:
        connection.ask(scarce, 429)


def metered(connection: Connection, number: int) -> None:
    if not connection.ask(models.chat(key(number)), 200).getheader("X-Budget-Remaining"):
        raise WrongAnswerError("the call was not under the budget")


def idempotent(connection: Connection, number: int) -> None:
    headers = {"X-API-Key": key(number), "Idempotency-Key": f"order-{number}"}
    post = request("/orders", headers, json.dumps({"order": number}).encode())
    connection.ask(post, 200)
    if not connection.ask(post, 200).getheader("Idempotent-Replayed"):
        raise WrongAnswerError("the repeat was not a replay")


def streamed(connection: Connection, number: int) -> None:
    """Every third client leaves in the middle."""
    chat = models.chat(key(number), stream=True).replace(b"/v1/chat/", b"/chat/", 1)
    with connection.open(chat) as answer:
        leaves = number % 3 == 0
        body = answer.readline() if leaves else answer.read()
    if leaves:
        connection.close()
    if answer.status != 200 or not (leaves or body.endswith(b"data: [DONE]\n\n")):
        raise WrongAnswerError(f"{answer.status} {body[-120:]!r}")


@dataclass(frozen=True)
class Kind:
    name: str
    step: Step
    per_second: float
    slowest_ms: float
    """A turn that takes longer is a spike. Those that wait for the disk or the upstream get more."""
    callers: int = 1


KINDS = [
    Kind("keys", with_key, 200, 100),
    Kind("new addresses", from_new_address, 200, 100),
    Kind("new connections", on_new_connection, 20, 100),
    Kind("refusals", refused, 50, 100),
    Kind("metered calls", metered, 40, 1_000),
    Kind("idempotent POSTs", idempotent, 20, 1_000),
    Kind("streams", streamed, 10, 3_000, callers=10),
]
