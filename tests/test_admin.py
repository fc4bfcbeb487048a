"""The admin listener under real tools: Chromium, promtool, schemathesis and a webhook library."""

import base64
import json
import queue
import re
import shutil
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright
from standardwebhooks import Webhook

REPOSITORY = Path(__file__).resolve().parents[1]
PEGEL = REPOSITORY / "target/debug/pegel"
EXAMPLES = REPOSITORY / "examples/monitoring"
PATIENCE = 40
TOKEN = "an-admin-token-for-tests-0123456789"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
HOSTILE = "=<img src=x onerror=alert(1)>\"'&#?/"
POLICY = """
identity.keys.file = "keys.csv"
attributes = { account = { header = "X-Account" }, agent = { header = "X-Agent" } }
pricing = { currency = "EUR", routes = { "/paid" = "0.90" } }
webhooks.ops = { url = "${UPSTREAM}/hooks", secret = "${WEBHOOK_SECRET}" }
plans.pro.hourly = 9

[limits]
hourly = { requests = 2, window = "1h", sliding = true }
trial = { requests = 1, window = "1h", sliding = true, shadow = true }
budget = { routes = ["/paid"], spend = "1 EUR", window = "month" }
agents = { routes = ["/run"], slots = 1, holder = "agent", idle = "1h" }
login = { routes = ["/login"], per = "account", attempts = 1, window = "1h", lockout = { first = "1h" } }
"""

expect.set_options(timeout=PATIENCE * 1000)


@dataclass
class Gateway:
    url: str
    admin: str
    decide: str
    upstream: str
    hooks: queue.Queue[tuple[dict[str, str], bytes]]

    def call(self, key: str, path: str = "/", **headers: str) -> tuple[int, bytes]:
        return fetch(self.url + path, {"X-API-Key": key} | {f"X-{k}": v for k, v in headers.items()})

    def operate(self, path: str) -> bytes:
        status, body = fetch(self.admin + path, {"Authorization": f"Bearer {TOKEN}"})
        assert status == 200
        return body


def fetch(url: str, headers: dict[str, str]) -> tuple[int, bytes]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=PATIENCE) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read()


@pytest.fixture
def policy() -> str:
    return POLICY


@pytest.fixture
def gateway(tmp_path: Path, policy: str) -> Iterator[Gateway]:
    hooks: queue.Queue[tuple[dict[str, str], bytes]] = queue.Queue()

    class Upstream(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def do_POST(self) -> None:
            hooks.put((dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET()

    (tmp_path / "pegel.toml").write_text(policy)
    (tmp_path / "keys.csv").write_text("id,key,plan\nacme,acme-key,\nglobex,globex-key,pro\n")
    log = tmp_path / "log"
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as upstream:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{upstream.server_port}"
        env = {"PEGEL_LISTEN": "127.0.0.1:0", "PEGEL_ADMIN_LISTEN": "127.0.0.1:0", "PEGEL_ADMIN_TOKEN": TOKEN}
        env |= {"UPSTREAM": url, "WEBHOOK_SECRET": WEBHOOK_SECRET}
        command = [
            PEGEL,
            "serve",
            "--log-format",
            "json",
            "--upstream",
            url,
            "--decide-listen",
            "127.0.0.1:0",
        ]
        with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE) as process:
            events = (event for event in map(json.loads, process.stderr) if "listener" in event)
            urls = {event["listener"]: f"http://{event['address']}" for event in islice(events, 3)}
            reader = threading.Thread(target=lambda: log.write_bytes(process.stderr.read()))
            reader.start()
            yield Gateway(urls["gateway"], urls["admin"], urls["decide"], url, hooks)
            process.kill()
            reader.join()
        upstream.shutdown()
    assert "panicked" not in log.read_text()


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "scripts/test installs Chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser: Browser, gateway: Gateway) -> Iterator[Page]:
    """A tab that is signed in. A script error, a blocked resource or an outside request fails the test."""
    faults: list[str] = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: "127.0.0.1" in request.url or faults.append(request.url))
        page.goto(f"{gateway.admin}/#token={TOKEN}")
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        yield page
    assert not faults


def find(page: Page, text: str) -> None:
    page.get_by_label("Find a caller").fill(text)
    page.keyboard.press("Enter")


def test_support_finds_the_cause_and_raises_the_limit_until_friday(page: Page, gateway: Gateway) -> None:
    assert TOKEN not in page.url
    expect(page.get_by_text("No requests in this range")).to_be_visible()
    answers = [gateway.call("acme-key") for _ in range(3)]
    assert [status for status, _ in answers] == [200, 200, 429]
    expect(page.get_by_text("1 refused", exact=False).first).to_be_attached()

    find(page, re.findall(r"\b[0-9A-Z]{26}\b", answers[2][1].decode())[0])
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("link", name="key:acme").click()
    expect(page.get_by_text("The limit “hourly” refuses this caller")).to_be_visible()

    hourly = page.get_by_role("region", name="hourly")
    hourly.get_by_role("button", name="Set override").press("Enter")
    page.get_by_label("Amount").fill("many")
    page.get_by_label("Until").fill("Friday")
    page.get_by_label("Reason").fill("import")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("not an amount")
    page.get_by_label("Amount").fill("3")
    page.keyboard.press("Enter")
    expect(hourly).to_contain_text("2 of 3 requests per hour")
    expect(hourly.get_by_role("button", name="Set override")).to_be_focused()
    assert [gateway.call("acme-key")[0] for _ in range(2)] == [200, 429]

    hourly.get_by_role("button", name="Reset").click()
    page.get_by_role("button", name="Reset usage").click()
    expect(hourly).to_contain_text("0 of 3")
    assert gateway.call("acme-key")[0] == 200


def test_a_key_with_a_hostile_id_is_created_shown_and_revoked(page: Page, gateway: Gateway) -> None:
    page.get_by_role("link", name="Keys").click()
    page.get_by_role("button", name="Create key").click()
    page.get_by_role("dialog").get_by_role("textbox").first.fill(HOSTILE)
    page.get_by_label("Note").fill(HOSTILE)
    page.keyboard.press("Enter")
    secret = page.get_by_role("textbox", name="Secret").input_value()
    page.get_by_role("button", name="Done").click()
    assert [gateway.call(secret, "/paid")[0] for _ in range(2)] == [200, 429]

    for name in ["Overview", "Refusals", "Budgets", "Audit"]:
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(name)
        expect(page.get_by_role("link", name=f"key:{HOSTILE}").first).to_be_visible()
        assert page.locator("img").count() == 0 and secret not in page.content()
    page.get_by_role("link", name=f"key:{HOSTILE}").click()
    page.get_by_role("button", name="Revoke").click()
    page.get_by_role("button", name="Revoke key").click()
    expect(page.get_by_text("revoked", exact=True)).to_be_visible()
    assert gateway.call(secret, "/paid")[0] == 200, "it now counts as a stranger, with a budget of their own"


def test_a_phone_lifts_a_lockout_frees_a_slot_and_exports(page: Page, gateway: Gateway) -> None:
    page.set_viewport_size({"width": 360, "height": 740})
    assert [gateway.call("globex-key", "/login", Account="ada")[0] for _ in range(2)] == [200, 429]
    assert [gateway.call("globex-key", "/run", Agent=agent)[0] for agent in "ab"] == [200, 429]
    assert gateway.call("globex-key", "/paid")[0] == 200
    for name, action, confirmation, outcome in [
        ("Lockouts", "Lift", "Lift lockout", "Nobody is locked out"),
        ("Slots", "Free", "Free slot", "No slot is taken"),
    ]:
        page.get_by_role("link", name=name).click()
        page.get_by_role("button", name=action).click()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.get_by_role("button", name=confirmation).click()
        expect(page.get_by_text(outcome)).to_be_visible()
    page.get_by_role("link", name="Budgets").click()
    page.get_by_role("button", name="Export usage").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert '"key:globex","","","EUR",0.9,1' in download.value.path().read_text()


def test_another_origin_cannot_act_through_a_signed_in_browser(page: Page, gateway: Gateway) -> None:
    page.goto(gateway.upstream)
    with page.expect_response(lambda response: response.request.method == "POST") as posted:
        page.evaluate(
            "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include', body: '{}'})"
            ".catch(() => {})",
            f"{gateway.admin}/v1/keys",
        )
    assert posted.value.status == 401
    assert json.loads(gateway.operate("/v1/audit"))["items"] == []

    page.goto(gateway.admin)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Admin token").fill("not-the-token")
    page.keyboard.press("Enter")
    expect(page.get_by_text("This is not the admin token")).to_be_visible()
    page.get_by_label("Admin token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


def test_the_reference_library_verifies_a_webhook(gateway: Gateway) -> None:
    assert gateway.call("acme-key", "/paid")[0] == 200
    headers, body = gateway.hooks.get(timeout=PATIENCE)
    assert Webhook(WEBHOOK_SECRET).verify(body, headers)["data"]["threshold"] == 80


def test_promtool_accepts_the_metrics_and_the_examples_use_only_those(gateway: Gateway) -> None:
    for _ in range(3):
        gateway.call("acme-key")
    metrics = gateway.operate("/metrics").decode()
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", EXAMPLES / "alerts.yml"], check=True)
    panels = json.loads((EXAMPLES / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": "panel", "expr": query.replace("$__rate_interval", "1m")} for query in queries]
    as_rules = json.dumps({"groups": [{"name": "panels", "rules": rules}]})
    subprocess.run(
        ["promtool", "check", "rules", "--lint=none", "/dev/stdin"], input=as_rules.encode(), check=True
    )
    used = set(re.findall(r"pegel_\w+", as_rules + (EXAMPLES / "alerts.yml").read_text()))
    assert used and used <= set(re.findall(r"^pegel_\w+", metrics, re.MULTILINE))


@pytest.mark.parametrize(
    ("listener", "policy", "paths"),
    [
        pytest.param("admin", POLICY, "/", id="admin"),
        pytest.param("decide", POLICY, "check|leases", id="checks"),
        # Forward auth cannot enforce a budget, and is closed under a policy that has one.
        pytest.param("decide", 'limits.a = { requests = 50, window = "1h" }', "forward", id="forward-auth"),
    ],
)
def test_schemathesis_finds_no_server_error(
    gateway: Gateway, listener: str, paths: str, tmp_path: Path
) -> None:
    for path in ["/paid", "/run", "/login", "/login"]:
        gateway.call("globex-key", path, Account="ada", Agent="a")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", "20", "--seed", "1", "--phases", "coverage,fuzzing"]
    options += ["--include-path-regex", paths]
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{getattr(gateway, listener)}/openapi.json",
        *options,
    ]
    subprocess.run([*command, "--header", f"Authorization: Bearer {TOKEN}"], cwd=tmp_path, check=True)
