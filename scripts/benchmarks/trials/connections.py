"""Clients that are slow, idle or too many."""

import socket
import time
from collections import Counter
from contextlib import suppress

from benchmarks import servers
from benchmarks.load import request
from benchmarks.report import Target
from benchmarks.rig import Bench
from benchmarks.trials.stand import CHAT, PLAIN, TIMEOUT_SECONDS, Stand

ESTABLISHED = 1


def crowd(stand: Stand, count: int, start: bytes) -> list[socket.socket]:
    """Clients that have sent `start`, or as much of it as Pegel took."""
    clients = []
    for _ in range(count):
        client = stand.bench.enter_context(socket.create_connection(("127.0.0.1", stand.pegel.port), 30))
        with suppress(ConnectionError):
            client.sendall(start)
        clients.append(client)
    return clients


def is_open(client: socket.socket) -> bool:
    """Asks the kernel, since reading would be the progress that Pegel waits for."""
    return client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == ESTABLISHED


def wait_until_closed(clients: list[socket.socket], drip: bytes = b"", linger: int = 0) -> Target:
    """Each client sends `drip` twice a second meanwhile."""
    start = time.monotonic()
    while clients and time.monotonic() - start < 5 * TIMEOUT_SECONDS:
        time.sleep(0.5)
        clients = [client for client in clients if is_open(client)]
        for client in clients if drip else []:
            with suppress(ConnectionError):
                client.send(drip)
    took = time.monotonic() - start
    return Target("Time until all are closed", took, " s", at_least=1, at_most=TIMEOUT_SECONDS + linger + 2)


def statuses(clients: list[socket.socket]) -> Counter[int]:
    """Of the next answer on each connection. One that was reset or closed without any counts as 0."""
    found: Counter[int] = Counter()
    for client in clients:
        try:
            found[int(client.recv(4096)[9:12] or 0)] += 1
        except ConnectionResetError:
            found[0] += 1
    return found


def slow_heads(bench: Bench) -> list[Target]:
    """5,000 clients send their headers byte by byte"""
    stand = Stand(bench, cap_mb=256)
    return stand.verdict(wait_until_closed(crowd(stand, 5_000, b"GET / HTTP/1.1\r\nX-Slow: "), b"x"))


def slow_bodies(bench: Bench) -> list[Target]:
    """5,000 clients send a body that a limit must read, byte by byte"""
    stand = Stand(bench, cap_mb=256)
    clients = crowd(stand, 5_000, CHAT[:-100])
    # After the 408, a client has five seconds to stop sending and read it.
    closing = wait_until_closed(clients, b" ", linger=5)
    return stand.verdict(closing, Target("Answers with 408", statuses(clients)[408], "", at_least=5_000))


def unread_answers(bench: Bench) -> list[Target]:
    """200 clients ask for 100 MB each, and never read"""
    stand = Stand(bench, cap_mb=256)
    return stand.verdict(wait_until_closed(crowd(stand, 200, request(servers.download(bench, 100_000_000)))))


def idle_connections(bench: Bench) -> list[Target]:
    """5,000 clients stay connected after one request"""
    stand = Stand(bench, cap_mb=256)
    clients, answered = [], 0
    for _ in range(50):
        clients += crowd(stand, 100, PLAIN)
        answered += statuses(clients[-100:])[200]
    return stand.verdict(Target("Answers with 200", answered, "", at_least=5_000), wait_until_closed(clients))


def no_descriptors(bench: Bench) -> list[Target]:
    """2,000 silent clients connect to a Pegel that may open 1,024 files"""
    stand = Stand(bench, cap_mb=64, launcher=["prlimit", "--nofile=1024"])
    clients = crowd(stand, 2_000, b"")
    time.sleep(TIMEOUT_SECONDS - 0.5)
    closed = sum(not is_open(client) for client in clients)
    time.sleep(TIMEOUT_SECONDS)
    # A new connection waits in the kernel's queue, behind the crowd.
    return stand.verdict(Target("Closed before their timeout", closed, "", at_least=1_000), slowest_ms=5_000)
