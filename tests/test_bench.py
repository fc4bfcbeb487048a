"""The benchmark's own checks: a figure must come from the answers that it claims to measure."""

from collections.abc import Callable, Iterator

import pytest

from benchmarks import servers
from benchmarks.load import BenchError, Load
from benchmarks.rig import REPOSITORY, Bench, Contender, Server

ONE_KEY = servers.KEY_REQUESTS[:1]


@pytest.fixture
def bench() -> Iterator[Bench]:
    with Bench(REPOSITORY / "target/debug/pegel", rounds=1, seconds=1) as bench:
        yield bench


@pytest.mark.parametrize("start", [servers.nginx, servers.haproxy])
def test_a_peer_counts_each_key_and_refuses(bench: Bench, start: Callable[..., Server]) -> None:
    server = start(bench, servers.upstream(bench), per_minute=1)
    with pytest.raises(BenchError, match=r"'200': 3\b"):
        bench.compare(Contender(server, Load(servers.KEY_REQUESTS[:3])))


def test_an_error_does_not_pass_for_a_refusal(bench: Bench) -> None:
    broken = servers.start_nginx(bench, "broken", "location / { return 503; }")
    with pytest.raises(BenchError, match="did not answer every request with 429"):
        bench.compare(Contender(broken, Load(ONE_KEY, status=429)))


def test_cpu_time_is_that_of_the_server_under_load(bench: Bench) -> None:
    busy, idle = servers.upstream(bench), servers.start_nginx(bench, "idle", "")
    cpu_us = bench.compare(Contender(busy, Load(ONE_KEY), helpers=[idle]))["upstream"].cpu_us_by_process
    assert cpu_us["upstream"] > 100 * cpu_us["idle"]
    assert 0.1 < cpu_us["upstream"] < 1000
