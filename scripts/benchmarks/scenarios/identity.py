"""What other credentials cost beside an API key, and what an idempotency key adds."""

import base64
import hashlib
import hmac
import json

from benchmarks import servers
from benchmarks.load import SERIAL, Load, request
from benchmarks.report import Target
from benchmarks.rig import LOAD_CORE, Bench, Contender
from benchmarks.scenarios import scenario

SECRET = "a-secret-for-the-benchmark-0123456789"
PATH = "/api/v1/items"


def token(user: str) -> str:
    """A session token with the usual claims."""

    def encoded(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    claims = {"sub": user, "iss": "https://login.example.org", "aud": "api", "exp": 4_102_444_800}
    signed = ".".join(encoded(json.dumps(part).encode()) for part in [{"alg": "HS256", "typ": "JWT"}, claims])
    return f"{signed}.{encoded(hmac.digest(SECRET.encode(), signed.encode(), hashlib.sha256))}"


@scenario
def identity(bench: Bench) -> list[Target]:
    """The standard work with 10,000 cached tokens, and with 10,000 cached lookups"""
    upstream = servers.upstream(bench)
    whoami = """location / { return 200 '{"key":"$http_x_api_key"}'; }"""
    application = servers.start_nginx(bench, "application", whoami, core=LOAD_CORE)
    sessions = f'[identity.sessions]\nsecret = "{SECRET}"\n' + servers.three_limits()
    lookup = f'[identity.lookup]\nurl = "{application.url}"\ncache = "1h"\nper_ip = {servers.PLENTY}\n'
    lookup = "trusted_proxies = []\n" + lookup
    tokens = Load([request(PATH, {"Authorization": f"Bearer {token(user)}"}) for user in servers.KEYS])
    contenders = [
        Contender(servers.pegel(bench, upstream, name="key"), servers.ADMITTED),
        Contender(servers.pegel(bench, upstream, sessions, name="JWT"), tokens),
        Contender(
            servers.pegel(bench, upstream, lookup + servers.three_limits(), name="lookup"), servers.ADMITTED
        ),
    ]
    for contender in contenders[1:]:
        bench.send_each(contender.server, contender.load)
    results = bench.compare(*contenders)
    key = results.pop("key")
    return [
        Target(f"Cost with a cached {name}, against a key", result.cpu_us / key.cpu_us, at_most=1.1)
        for name, result in results.items()
    ]


@scenario
def idempotency(bench: Bench) -> list[Target]:
    """A POST with a new idempotency key, which is committed to disk twice, and its replay"""
    upstream = servers.upstream(bench)
    policy = servers.standard_policy() + "[idempotency]\n"

    def posts(name: str, headers: dict[str, str]) -> Contender:
        body = b'{"item":"pizza","count":1}'
        load = Load([request(PATH, {"X-API-Key": key, **headers}, body) for key in servers.KEYS.values()])
        return Contender(servers.pegel(bench, upstream, policy, name=name), load)

    replays = posts("replay", {"Idempotency-Key": "the-same"})
    bench.send_each(replays.server, replays.load)
    results = bench.compare(posts("no key", {}), posts("new key", {"Idempotency-Key": SERIAL}), replays)
    plain = results.pop("no key")
    return [
        Target(f"Cost of a POST with a {name}, against one without", result.cpu_us / plain.cpu_us)
        for name, result in results.items()
    ]
