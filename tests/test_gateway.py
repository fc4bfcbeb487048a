"""Real clients through the gateway, over TLS: curl with HTTP/2, a WebSocket library and gRPC."""

import json
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import ServerConnection, serve

PEGEL = Path(__file__).resolve().parents[1] / "target/debug/pegel"
PATIENCE = 40
TWO_A_DAY = '[limits.day]\nrequests = 2\nwindow = "1d"\nsliding = true'
ONE_AT_A_TIME = "[limits.open]\nconcurrent = 1"

Start = Callable[[int, str], str]
"""Starts a gateway in front of a port, with these limits, and gives its address."""


@pytest.fixture
def certificate(tmp_path: Path) -> Path:
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run([*request.split(), *files], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "cert.pem"


@pytest.fixture
def start(certificate: Path) -> Iterator[Start]:
    def start(port: int, limits: str) -> str:
        tls = 'server.tls = { certificate = "cert.pem", key = "key.pem" }'
        certificate.with_name("pegel.toml").write_text(f"{tls}\n{limits}")
        command = [PEGEL, "serve", "--log-format", "json", "--upstream", f"http://127.0.0.1:{port}"]
        env = {"PEGEL_LISTEN": "127.0.0.1:0", "PEGEL_ADMIN_LISTEN": "127.0.0.1:0"}
        process = subprocess.Popen(command, cwd=certificate.parent, env=env, stderr=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.kill)
        events = map(json.loads, process.stderr)
        return next(event["address"] for event in events if event.get("listener") == "gateway")

    with ExitStack() as stack:
        yield start


class Echo(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


def test_curl_speaks_http2(start: Start, certificate: Path) -> None:
    body = "x" * 3_000_000
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as upstream:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        url = f"https://{start(upstream.server_port, TWO_A_DAY)}/"
        options = ["-sS", "--http2", "--data-binary", "@-", "-w", "\n%{http_version} %{response_code}"]
        curl = ["curl", *options, "--cacert", certificate, url]
        answers = [subprocess.check_output(curl, input=body, text=True, timeout=PATIENCE) for _ in range(3)]
        upstream.shutdown()
    assert [answer.splitlines()[-1] for answer in answers] == ["2 200", "2 200", "2 429"]
    assert answers[0].startswith(body)


def test_a_websocket_holds_its_place(start: Start, certificate: Path) -> None:
    def echo(connection: ServerConnection) -> None:
        for message in connection:
            connection.send(message)

    trust = ssl.create_default_context(cafile=certificate)
    with serve(echo, "127.0.0.1", 0, subprotocols=["chat"]) as upstream:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        url = f"wss://{start(upstream.socket.getsockname()[1], ONE_AT_A_TIME)}/"
        with connect(url, ssl=trust, subprotocols=["chat"], proxy=None) as client:
            for message in ["hello", bytes(range(256)) * 2000]:
                client.send(message)
                assert client.recv(PATIENCE) == message
            with pytest.raises(InvalidStatus) as refusal, connect(url, ssl=trust, proxy=None):
                pass
        assert (client.close_code, refusal.value.response.status_code) == (1000, 429)


def test_grpc_calls_pass_and_are_refused_as_resource_exhausted(start: Start, certificate: Path) -> None:
    def fail(_request: bytes, context: grpc.ServicerContext) -> None:
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")

    methods = {
        "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, _context: requests),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
    }
    upstream = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("test", methods)])
    address = start(upstream.add_insecure_port("127.0.0.1:0"), TWO_A_DAY)
    upstream.start()
    trust = grpc.ssl_channel_credentials(certificate.read_bytes())
    with grpc.secure_channel(address, trust, [("grpc.enable_http_proxy", 0)]) as channel:
        messages = [b"one", b"two" * 500_000]
        assert list(channel.stream_stream("/test/Echo")(iter(messages), timeout=PATIENCE)) == messages
        for code in [grpc.StatusCode.NOT_FOUND, grpc.StatusCode.RESOURCE_EXHAUSTED]:
            with pytest.raises(grpc.RpcError) as error:
                channel.unary_unary("/test/Fail")(b"", timeout=PATIENCE)
            assert error.value.code() == code
    upstream.stop(0)
