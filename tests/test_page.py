"""The samples on the page that `pegel docs` writes, run against the gateway."""

import json
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

PEGEL = Path(__file__).resolve().parents[1] / "target/debug/pegel"
POLICY = """
[idempotency]

[limits.paced]
routes = "/paced"
requests = 1
window = "2s"
sliding = true

[limits.daily]
routes = "/daily"
requests = 1
window = "1d"
sliding = true
"""

# Each sends the calls of its first argument, and prints their statuses: 0 for an error.
DRIVERS = {
    "js": """
for (const [method, url, headers] of JSON.parse(process.argv[2])) {
  console.log(await fetchWithRetry(url, { method, headers }).then(({ status }) => status, () => 0));
}
""",
    "python": """
import json, sys
for call in json.loads(sys.argv[1]):
    try:
        print(send_with_retry(requests.Session(), requests.Request(*call)).status_code)
    except requests.ConnectionError:
        print(0)
""",
}

Send = Callable[..., list[int]]


class Upstream(BaseHTTPRequestHandler):
    """Is busy the first time at /busy, and hangs up the first time at /broken."""

    def do_GET(self) -> None:
        seen = self.server.seen
        seen.append(self.path)
        is_first = seen.count(self.path) == 1
        if not (is_first and self.path.startswith("/broken")):
            self.send_response({"/busy": 503 if is_first else 200, "/bad": 400}.get(self.path, 200))
            self.end_headers()

    def do_POST(self) -> None:
        self.do_GET()


@pytest.fixture
def upstream() -> Iterator[ThreadingHTTPServer]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=DRIVERS)
def send(request: pytest.FixtureRequest, tmp_path: Path) -> Send:
    (tmp_path / "pegel.toml").write_text(POLICY)
    page = subprocess.check_output([PEGEL, "docs"], cwd=tmp_path, text=True)
    (sample,) = re.findall(f"```{request.param}\n(.*?)```", page, re.DOTALL)
    program, name = ("node", "sample.mjs") if request.param == "js" else (sys.executable, "sample.py")
    (tmp_path / name).write_text(sample + DRIVERS[request.param])

    def send(*calls: tuple[str, str, dict[str, str]]) -> list[int]:
        output = subprocess.check_output([program, tmp_path / name, json.dumps(calls)], timeout=50)
        return [int(status) for status in output.split()]

    return send


def test_through_the_gateway(send: Send, upstream: ThreadingHTTPServer, tmp_path: Path) -> None:
    command = [PEGEL, "serve", "--log-format=json", f"--upstream=http://127.0.0.1:{upstream.server_port}"]
    env = {"PEGEL_LISTEN": "127.0.0.1:0", "PEGEL_ADMIN_LISTEN": "127.0.0.1:0"}
    paths = ["/paced", "/paced", "/daily", "/daily", "/bad", "/busy"]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE) as gateway:
        try:
            events = map(json.loads, gateway.stderr)
            address = next(event["address"] for event in events if event.get("listener") == "gateway")
            calls = [("GET", f"http://{address}{path}", {}) for path in paths]
            order = ("POST", f"http://{address}/order", {"Idempotency-Key": "1"})
            assert send(*calls, order, order) == [200, 200, 200, 429, 400, 200, 200, 200]
        finally:
            gateway.kill()
    assert upstream.seen == ["/paced", "/paced", "/daily", "/bad", "/busy", "/busy", "/order"]


def test_only_what_is_safe_is_repeated_after_a_network_error(
    send: Send, upstream: ThreadingHTTPServer
) -> None:
    url = f"http://127.0.0.1:{upstream.server_port}/broken"
    calls = [("GET", f"{url}1", {}), ("POST", f"{url}2", {}), ("POST", f"{url}3", {"Idempotency-Key": "1"})]
    assert send(*calls) == [200, 0, 200]
