"""A store that runs out of room."""

import errno
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import servers
from benchmarks.callers import Connection
from benchmarks.load import BenchError, request
from benchmarks.report import Target
from benchmarks.rig import Bench
from benchmarks.trials.stand import CHAT, Stand, on_kept_connection, on_new_connection

ADDRESSES = 10_000_000
BATCH = 1_000
# In a mount namespace of Pegel's own, a small file system takes the place of its folder.
ON_SMALL_DISK = 'mkdir disk && mount -t tmpfs -o size=16m tmpfs disk && cp *.* disk && cd disk && exec "$@"'


def many_addresses(bench: Bench) -> list[Target]:
    """Ten million addresses are counted, twice as many as a limit's table holds"""
    stand = Stand(bench, cap_mb=1_024)
    # Refused requests count too, and need no upstream. The requests do not wait for their answers.
    template = request("/closed", {"X-Forwarded-For": "%s"}).decode()
    client = bench.enter_context(socket.create_connection(("127.0.0.1", stand.pegel.port), 30))

    def count_refusals() -> int:
        mark, count, rest = b"HTTP/1.1 403", 0, b""
        while count < ADDRESSES and (more := client.recv(1 << 20)):
            count += (rest + more).count(mark)
            rest = (rest + more[-len(mark) :])[1 - len(mark) :]
            time.sleep(0.001)
        return count

    with ThreadPoolExecutor() as pool:
        refusals = pool.submit(count_refusals)
        for first in range(0, ADDRESSES, BATCH):
            batch = "".join(template % servers.address(number) for number in range(first, first + BATCH))
            client.sendall(batch.encode())
    stored = sum(file.stat().st_size for file in stand.pegel.folder.glob("pegel.db*"))
    return stand.verdict(
        Target("Addresses answered", refusals.result(), "", at_least=ADDRESSES),
        # Each counter takes more than 20 bytes, so this shows that the table was filled.
        Target("Size of the database", stored / 1e6, " MB", at_least=100, at_most=1_000),
        slowest_ms=1_000,
    )


def seconds_until(connection: Connection, status: int) -> float:
    """Until a metered call gets `status`."""
    start = time.monotonic()
    while connection.ask(CHAT, 200, 503).status != status:
        if time.monotonic() - start > 30:
            raise BenchError(f"no metered call got {status}")
        time.sleep(0.01)
    return time.monotonic() - start


def full_disk(bench: Bench) -> list[Target]:
    """The store's disk fills up, stays full for five seconds, and is freed"""
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_SMALL_DISK, "sh"]
    stand = Stand(bench, cap_mb=64, launcher=launcher, steps=[on_kept_connection, on_new_connection])
    payer, filler = Connection(stand.pegel), stand.pegel.folder / "filler"
    bench.callback(payer.close)
    payer.ask(CHAT, 200)
    try:
        filler.write_bytes(bytes(16 << 20))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    seconds_until(payer, 503)
    passed = 0
    for _ in range(100):
        passed += payer.ask(CHAT, 200, 503).status == 200
        time.sleep(0.05)
    filler.unlink()
    return stand.verdict(
        Target("Metered calls that passed while it was full", passed, "", at_most=0),
        Target("Time until they pass again", seconds_until(payer, 200), " s", at_most=2),
    )
