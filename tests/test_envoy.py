"""Envoy's rate limit service, called with grpcio and the messages that Envoy publishes."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
from envoy.extensions.common.ratelimit.v3.ratelimit_pb2 import RateLimitDescriptor
from envoy.service.ratelimit.v3.rls_pb2 import RateLimitRequest, RateLimitResponse
from envoy.service.ratelimit.v3.rls_pb2_grpc import RateLimitServiceStub
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from decide_listener import PATIENCE, PEGEL, REPOSITORY, deciding, operate

OK, OVER = RateLimitResponse.OK, RateLimitResponse.OVER_LIMIT
SERVICE = "envoy.service.ratelimit.v3.RateLimitService"
TOKEN = "a-token-for-the-decide-listener"
POLICY = """
limits.user = { per = "user", requests = 3, window = "1m" }
limits.address = { per = "ip", requests = 5, window = "1h" }
plans.pro = { user = 4 }
"""

Start = Callable[[str], grpc.Channel]


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    def start(policy: str) -> grpc.Channel:
        address = stack.enter_context(deciding(tmp_path, policy))
        return stack.enter_context(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))

    with ExitStack() as stack:
        yield start


def descriptor(hits: int | None = None, **entries: str) -> RateLimitDescriptor:
    pairs = [{"key": key, "value": value} for key, value in entries.items()]
    return RateLimitDescriptor(entries=pairs, hits_addend=None if hits is None else {"value": hits})


def ask(
    channel: grpc.Channel,
    *descriptors: RateLimitDescriptor,
    domain: str = "shop",
    hits: int = 0,
    token: str = "",
) -> RateLimitResponse:
    request = RateLimitRequest(domain=domain, descriptors=descriptors, hits_addend=hits)
    metadata = [("authorization", f"Bearer {token}")]
    return RateLimitServiceStub(channel).ShouldRateLimit(request, timeout=PATIENCE, metadata=metadata)


def standing(response: RateLimitResponse) -> list[tuple[int, str, int]]:
    return [(status.code, status.current_limit.name, status.limit_remaining) for status in response.statuses]


def failure(call: Callable[[], object]) -> tuple[grpc.StatusCode, str]:
    with pytest.raises(grpc.RpcError) as error:
        call()
    return error.value.code(), error.value.details()


def test_each_descriptor_has_its_status_and_a_refusal_charges_none(start: Start) -> None:
    channel, both = start(POLICY), [descriptor(user="ada"), descriptor(remote_address="203.0.113.7")]
    first = ask(channel, *both, hits=2)
    assert (first.overall_code, standing(first)) == (OK, [(OK, "user", 1), (OK, "address", 3)])
    limits = [status.current_limit for status in first.statuses]
    units = RateLimitResponse.RateLimit
    assert [(limit.requests_per_unit, limit.unit) for limit in limits] == [(3, units.MINUTE), (5, units.HOUR)]
    assert [status.duration_until_reset.seconds for status in first.statuses] == [60, 3000]

    refused = ask(channel, *both, hits=2)
    assert (refused.overall_code, standing(refused)) == (OVER, [(OVER, "user", 0), (OK, "address", 3)])
    headers = {header.key: header.value for header in refused.response_headers_to_add}
    assert (headers["retry-after"], headers["content-type"]) == ("60", "application/problem+json")
    assert json.loads(refused.raw_body)["violated-policies"] == ["user"]
    assert standing(ask(channel, *both)) == [(OK, "user", 0), (OK, "address", 2)]


def test_descriptors_may_name_several_callers_and_have_their_own_hits(start: Start) -> None:
    channel = start(POLICY.replace("requests = 5", "requests = 500"))
    answer = ask(channel, descriptor(3, user="ada", plan="free"), descriptor(user="bob", plan="pro"))
    assert standing(answer) == [(OK, "user", 0), (OK, "user", 3)]
    assert standing(ask(channel, descriptor(0, user="bob", plan="pro"))) == [(OK, "user", 3)]
    assert ask(channel, descriptor(0, user="ada")).overall_code == OVER


def test_an_imported_configuration_matches_as_the_original_does(start: Start) -> None:
    command = [PEGEL, "import", "envoy", REPOSITORY / "examples/envoy/ratelimit.yaml"]
    channel = start(subprocess.check_output(command, text=True))

    def codes(*descriptors: RateLimitDescriptor, domain: str = "shop") -> list[int]:
        return [ask(channel, each, domain=domain).overall_code for each in descriptors]

    visitor, office = descriptor(remote_address="203.0.113.7"), descriptor(remote_address="192.0.2.10")
    assert codes(*[visitor] * 4, descriptor(remote_address="203.0.113.8")) == [OK, OK, OK, OVER, OK]
    assert codes(*[office] * 4) == codes(*[visitor] * 4, domain="other") == [OK] * 4
    assert codes(descriptor(remote_address="203.0.113.7", deeper="x")) == [OK]
    assert codes(*[descriptor(file=f"reports/{name}") for name in "abc"]) == [OK, OK, OVER]
    messages = [descriptor(message_type="marketing", to_number=number) for number in "1112"]
    assert codes(*messages) == [OK, OK, OVER, OK]
    answer = ask(channel, messages[3], descriptor(unknown="x"), visitor)
    assert standing(answer) == [(OK, "marketing", 1), (OK, "", 0), (OVER, "shop-remote_address", 0)]


def test_an_operator_finds_and_resets_a_named_descriptor(start: Start, tmp_path: Path) -> None:
    command = [PEGEL, "import", "envoy", REPOSITORY / "examples/envoy/ratelimit.yaml"]
    channel = start(subprocess.check_output(command, text=True))
    other, message = descriptor(file="reports/a"), descriptor(message_type="marketing", to_number="1,2")
    assert [ask(channel, message, domain="shop").overall_code for _ in range(2)] == [OK, OK]
    assert ask(channel, other, message, domain="shop").overall_code == OVER
    subject = json.loads(operate(tmp_path, "refusals"))[0]["subject"]
    assert subject == r"entries:marketing,1\,2"
    operate(tmp_path, "reset", subject, "--limit", "marketing")
    assert ask(channel, message, domain="shop").overall_code == OK


def test_calls_that_cannot_be_decided_fail(start: Start) -> None:
    channel = start(f'decide.token = "{TOKEN}"\n{POLICY}')
    user, overriding = descriptor(user="ada"), RateLimitDescriptor(limit={"requests_per_unit": 1, "unit": 1})
    assert failure(lambda: ask(channel, user))[0] == grpc.StatusCode.UNAUTHENTICATED
    assert failure(lambda: ask(channel, token=TOKEN))[0] == grpc.StatusCode.INVALID_ARGUMENT
    assert failure(lambda: ask(channel, user, domain="", token=TOKEN))[0] == grpc.StatusCode.INVALID_ARGUMENT
    assert failure(lambda: ask(channel, overriding, token=TOKEN))[0] == grpc.StatusCode.UNIMPLEMENTED
    assert ask(channel, user, token=TOKEN).overall_code == OK
    assert (
        HealthStub(channel).Check(HealthCheckRequest(service=SERVICE)).status == HealthCheckResponse.SERVING
    )


def test_a_client_certificate_is_asked_for(tmp_path: Path) -> None:
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(f"{request} {extensions}".split(), cwd=tmp_path, check=True, capture_output=True)
    certificate, key = (tmp_path / "cert.pem").read_bytes(), (tmp_path / "key.pem").read_bytes()
    tls = 'decide.tls = { certificate = "cert.pem", key = "key.pem", client_ca = "cert.pem" }'
    with deciding(tmp_path, tls) as address:

        def call(*own: bytes) -> RateLimitResponse:
            credentials = grpc.ssl_channel_credentials(certificate, *own)
            with grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
                return ask(channel, descriptor(user="ada"))

        assert call(key, certificate).overall_code == OK
        assert failure(call)[0] == grpc.StatusCode.UNAVAILABLE


def test_a_policy_that_it_cannot_enforce_is_refused_by_name(start: Start) -> None:
    channel = start("limits.open.concurrent = 1")
    assert "the limit `open`" in failure(lambda: ask(channel, descriptor(user="ada")))[1]
    check = HealthStub(channel).Check
    assert check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
    assert check(HealthCheckRequest(service=SERVICE)).status == HealthCheckResponse.NOT_SERVING
    assert failure(lambda: check(HealthCheckRequest(service="other")))[0] == grpc.StatusCode.NOT_FOUND
