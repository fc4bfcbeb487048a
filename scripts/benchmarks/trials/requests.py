"""Requests that are large, or dear to read."""

import gzip
import socket
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.load import request
from benchmarks.report import Target
from benchmarks.rig import Bench
from benchmarks.trials.connections import crowd, statuses
from benchmarks.trials.stand import KEY, Stand

MIB = 1 << 20
CHAT_PATH = "/v1/chat/completions"
PROMPT = b'{"model":"small","max_tokens":9,"messages":%b}'


def post(path: str, body: bytes, encoding: str = "identity") -> bytes:
    headers = {"X-API-Key": KEY, "Content-Type": "application/json", "Content-Encoding": encoding}
    return request(path, headers, body)


def send(stand: Stand, requests: Sequence[bytes], at_once: int, *expected: int) -> list[Target]:
    """Sends each on a connection of its own."""

    def status(each: bytes) -> Counter[int]:
        clients = crowd(stand, 1, each)
        with clients[0]:
            return statuses(clients)

    start = time.monotonic()
    with ThreadPoolExecutor(at_once) as pool:
        found = sum(pool.map(status, requests), Counter[int]())
    print(f"  statuses: {dict(found)}")
    named = " or ".join(map(str, expected))
    return [
        Target(f"Answers with {named}", sum(found[each] for each in expected), "", at_least=len(requests)),
        Target("Time for all of them", time.monotonic() - start, " s"),
    ]


def large_bodies(bench: Bench) -> list[Target]:
    """64 clients send 30 MiB each at once, in a body that a limit must read"""
    stand = Stand(bench, cap_mb=640)
    body = post(CHAT_PATH, PROMPT % b'[{"content":"%b"}]' % (b"a" * 30 * MIB))
    return stand.verdict(*send(stand, [body] * 64, 64, 413, 503))


def full_buffers(bench: Bench) -> list[Target]:
    """Clients fill the memory for bodies to its last bytes, and stall"""
    stand = Stand(bench, cap_mb=512)
    clients: list[socket.socket] = []
    for size, count in [(16 * MIB, 17), (MIB, 17), (1 << 16, 17), (1 << 12, 17), (1 << 8, 17)]:
        clients += crowd(stand, count, post(CHAT_PATH, bytes(size))[:-1])
    found = statuses(clients)
    return stand.verdict(Target("Answers with 503", found[503], "", at_least=1))


def deep_json(bench: Bench) -> list[Target]:
    """Bodies of 8 MiB that are all nesting, for each reader of JSON"""
    stand = Stand(bench, cap_mb=256)
    arrays, objects = b"[" * 4 * MIB + b"]" * 4 * MIB, b'{"user":' * MIB + b"1" + b"}" * MIB
    bodies = [post(CHAT_PATH, PROMPT % arrays), post("/texts", arrays), post("/login", objects)]
    bodies.append(post("/login", b'{"user":{"email":%b}}' % arrays))
    return stand.verdict(*send(stand, bodies * 10, 4, 400, 413))


def expanding_bodies(bench: Bench) -> list[Target]:
    """200 bodies of 1 MB that would each decode to 1 GB, 50 at once"""
    stand = Stand(bench, cap_mb=512)
    body = post(CHAT_PATH, gzip.compress(bytes(10 * MIB)) * 100, "gzip")
    return stand.verdict(*send(stand, [body] * 200, 50, 413, 429, 503))


def dense_json(bench: Bench) -> list[Target]:
    """Bodies of 60 kB that decode to 30 MiB of the smallest JSON values"""
    stand = Stand(bench, cap_mb=512)
    members = b'"a":0,' * 5 * MIB
    texts = {
        CHAT_PATH: b'{"messages":[%b{}],"n":1,"n":2}' % (b'{"a":""},' * 3 * MIB),
        "/login": b'{%b"user":1}' % members,
    }
    bodies = [post(path, gzip.compress(text), "gzip") for path, text in texts.items()]
    return stand.verdict(*send(stand, bodies * 4, 4, 400, 429))


def tangled_paths(bench: Bench) -> list[Target]:
    """Paths of 60 kB that have as many readings as a path can have, 20 at once"""
    stand = Stand(bench, cap_mb=128)
    path = "/a;b/../c/%2e%2e/%252e%252e/d%255ce\\f%3bg%253bh/%20i/./J" * 1_000 + "/.." * 2
    # Such a path falls under every limit, the one with an amount of 0 too.
    return stand.verdict(*send(stand, [request(path, {"X-API-Key": KEY})] * 200, 20, 403))
