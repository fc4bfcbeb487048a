"""Real proxies with the files under examples/, in front of Pegel and an application.

Debian has no Traefik. With both on the PATH, `PEGEL_TEST_PROXIES=traefik,caddy` tests the other two.
"""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.rig import free_port
from decide_listener import PATIENCE, REPOSITORY, deciding

POLICY = """
exempt = ["/health"]
cors.origins = "https://app.example.org"
identity = { required = true, keys.file = "keys.csv" }
limits.minute = { requests = 3, window = "1m", cost = { "POST /export" = 2 } }
plans.none = { minute = 0 }
"""
KEYS = "id,key,user,plan\nk1,the-first-key,ada,\nk2,the-second-key,,none\n"
KEY = {"X-API-Key": "the-first-key"}
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; include pegel.conf;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
}
"""
EXAMPLES = {
    "nginx": ("pegel.conf", "-p . -c nginx.conf"),
    "traefik": (
        "dynamic.yml",
        "--entrypoints.web.address=127.0.0.1:8080 --providers.file.filename=dynamic.yml",
    ),
    "caddy": ("Caddyfile", "run --config Caddyfile"),
}


class Application(BaseHTTPRequestHandler):
    """Answers with what it got. It has a 403 of its own."""

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        verified = {name.lower(): value for name, value in self.headers.items() if "pegel" in name.lower()}
        self.send_response(403 if self.path == "/private" else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"bytes": len(body), **verified}).encode())

    def do_POST(self) -> None:
        self.do_GET()


@dataclass
class Answer:
    status: int
    headers: HTTPMessage
    body: bytes


@dataclass
class Proxy:
    name: str
    port: int

    def send(self, path: str, headers: dict[str, str], body: bytes | None = None) -> Answer:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def wait(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with suppress(OSError):
                if self.send("/health", {}).status == 200:
                    return
            time.sleep(0.05)
        pytest.fail(f"{self.name} did not start")


@pytest.fixture(params=os.environ.get("PEGEL_TEST_PROXIES", "nginx").split(","))
def proxy(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Proxy]:
    proxy = Proxy(request.param, free_port())
    file, arguments = EXAMPLES[proxy.name]
    (tmp_path / "keys.csv").write_text(KEYS)
    (tmp_path / "nginx.conf").write_text(NGINX)
    with ExitStack() as stack:
        pegel = stack.enter_context(deciding(tmp_path, POLICY))
        application = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Application))
        threading.Thread(target=application.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(application.shutdown)

        def with_real_ports(text: str) -> str:
            ports = {"8080": proxy.port, "8082": pegel.split(":")[1], "3000": application.server_port}
            return re.sub(r"(?<=:)(8080|8082|3000)\b", lambda port: str(ports[port[0]]), text)

        (tmp_path / file).write_text(
            with_real_ports((REPOSITORY / "examples" / proxy.name / file).read_text())
        )
        command = [proxy.name, *with_real_ports(arguments).split()]
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        stack.callback(stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=env)).kill)
        proxy.wait()
        yield proxy


def test_the_client_gets_a_real_429(proxy: Proxy) -> None:
    admitted = proxy.send("/export?format=csv", KEY, b"x" * 100_000)
    assert json.loads(admitted.body) == {"bytes": 100_000, "pegel-key": "k1", "pegel-user": "ada"}
    # Traefik cannot hand the headers of an admitting answer to the client.
    assert admitted.headers.get_all("X-RateLimit-Remaining") == (None if proxy.name == "traefik" else ["1"])
    assert admitted.headers.get_all("Content-Type") == ["application/json"]

    refused = proxy.send("/export", KEY | {"Origin": "https://app.example.org"}, b"x")
    assert refused.status == 429
    assert json.loads(refused.body)["violated-policies"] == ["minute"]
    for name, value in {
        "Retry-After": "60",
        "X-RateLimit-Limit": "3",
        "X-RateLimit-Remaining": "0",
        "RateLimit-Policy": '"minute";q=3;w=60',
        "Content-Type": "application/problem+json",
        "Access-Control-Allow-Origin": "https://app.example.org",
    }.items():
        assert refused.headers.get_all(name) == [value]
    assert proxy.send("/page.html", KEY).status == 200
    assert proxy.send("/page.html", KEY).headers.get_all("Content-Type") == ["application/problem+json"]


def test_other_refusals_keep_their_status(proxy: Proxy) -> None:
    unknown = proxy.send("/", {})
    assert (unknown.status, unknown.headers.get_all("WWW-Authenticate")) == (401, ["Bearer"])
    barred = proxy.send("/", {"X-API-Key": "the-second-key"})
    assert (barred.status, json.loads(barred.body)["code"]) == (403, "forbidden")
    private = proxy.send("/private", KEY)
    assert (private.status, json.loads(private.body)["pegel-key"]) == (403, "k1")


def test_a_client_chooses_neither_its_identity_nor_its_route_nor_its_address(proxy: Proxy) -> None:
    forged = {"Pegel-User": "root", "Pegel-Plan": "pro"}
    assert json.loads(proxy.send("/", KEY | forged).body) == {
        "bytes": 0,
        "pegel-key": "k1",
        "pegel-user": "ada",
    }
    assert json.loads(proxy.send("/health", forged).body) == {"bytes": 0}
    claims = [{"X-Forwarded-Uri": "/health", "X-Forwarded-For": f"203.0.113.{host}"} for host in range(4)]
    assert [proxy.send("/", claim).status for claim in claims] == [401, 401, 401, 429]
