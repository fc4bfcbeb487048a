"""The upstream, and the standard work for Pegel and each peer.

The standard work is to look up one of 10,000 API keys, count the request in three stacked limits and send
three limit headers. Peers get their best configuration: upstream keep-alive, no access log, and nothing
added to the forwarded request.
"""

import hashlib
from collections.abc import Mapping, Sequence

from benchmarks.load import Load, request
from benchmarks.rig import LOAD_CORE, SERVER_CORE, Bench, Server, free_port

KEYS = {f"k{number}": hashlib.sha256(b"%d" % number).hexdigest()[:32] for number in range(10_000)}
KEYS_FILE = "id,key\n" + "".join(f"{name},{key}\n" for name, key in KEYS.items())
KEY_REQUESTS = [request("/api/v1/items", {"X-API-Key": key}) for key in KEYS.values()]
ADMITTED = Load(KEY_REQUESTS)
REFUSED = Load(KEY_REQUESTS, status=429, may_refill=True)
"""For servers with `per_minute=1`."""
PLENTY = 1_000_000
"""A number of requests that no key reaches."""
REFUSAL_BODY = (
    '{"success":false,"error":{"code":"RATE_LIMIT_EXCEEDED",'
    '"message":"Too many requests. Please retry after 45 seconds.",'
    '"details":{"retryAfter":45,"limit":1,"windowSeconds":60}}}'
)


def address(number: int) -> str:
    """One in another /64 for each number below 2³², from the range for documentation."""
    return f"2001:db8:{number >> 16:x}:{number & 0xFFFF:x}::1"


def start_nginx(
    bench: Bench, name: str, server: str, *, http: str = "", core: int = SERVER_CORE, connections: int = 1024
) -> Server:
    """One nginx process, with these directives in its `server` and `http` blocks."""
    port = free_port()
    paths = " ".join(f"{kind}_temp_path .;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    config = f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr crit;
        events {{ worker_connections {connections}; }}
        http {{
            access_log off; server_tokens off; {paths}
            keepalive_requests 1000000000; keepalive_timeout 1h;
            default_type application/json;
            {http}
            server {{ listen 127.0.0.1:{port} backlog={connections}; {server} }}
        }}"""
    command = ["nginx", "-p", ".", "-c", "nginx.conf"]
    return bench.start(name, command, port, files={"nginx.conf": config}, core=core)


def upstream(bench: Bench, body: str = '{"ok":true}', *, connections: int = 1024) -> Server:
    """Answers everything but downloads with `body`, on the load's core."""
    locations = f"""
        location / {{ return 200 '{body}'; }}
        location /downloads/ {{ alias "{bench.folder}/"; sendfile on; }}"""
    return start_nginx(bench, "upstream", locations, core=LOAD_CORE, connections=connections)


def download(bench: Bench, size: int) -> str:
    """The path at which the upstream has that many bytes."""
    with (bench.folder / str(size)).open("wb") as file:
        file.truncate(size)
    return f"/downloads/{size}"


def nginx(bench: Bench, to: Server, *, per_minute: int = PLENTY) -> Server:
    """nginx cannot tell what remains, so its headers are constants, and its refusal is its built-in page."""
    keys = "\n".join(f"{key} {name};" for name, key in KEYS.items())
    http = f"""
        map_hash_max_size 65536; map_hash_bucket_size 256;
        map $http_x_api_key $caller {{ default anonymous; {keys} }}
        limit_req_zone $caller zone=minute:4m rate={per_minute}r/m;
        limit_req_zone $caller zone=hour:4m rate={PLENTY}r/m;
        limit_req_zone $caller zone=day:4m rate={PLENTY}r/m;
        upstream api {{ server 127.0.0.1:{to.port}; keepalive 128; keepalive_requests 1000000000; }}"""
    burst = f"burst={per_minute - 1} nodelay" if per_minute > 1 else ""
    server = f"""
        location / {{
            limit_req zone=minute {burst};
            limit_req zone=hour burst={PLENTY} nodelay;
            limit_req zone=day burst={PLENTY} nodelay;
            limit_req_status 429;
            add_header X-RateLimit-Limit {per_minute} always;
            add_header X-RateLimit-Remaining 0 always;
            add_header X-RateLimit-Reset 1800000000 always;
            proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection "";
        }}"""
    return start_nginx(bench, "nginx", server, http=http)


def haproxy(
    bench: Bench,
    to: Server,
    *,
    per_minute: int = PLENTY,
    pem: str = "",
    threads: int = 1,
    connections: int = 2_000,
) -> Server:
    """With a key and its certificate in `pem`, it serves TLS."""
    port = free_port()
    refusal = f"""status 429 content-type application/json string '{REFUSAL_BODY}' hdr Retry-After 45 \
        hdr X-RateLimit-Limit {per_minute} hdr X-RateLimit-Remaining 0 hdr X-RateLimit-Reset 1800000000"""
    tables = "\n".join(
        f"backend per_{window}\n stick-table type string len 16 size 20k store http_req_rate({window})"
        for window in ["1m", "1h", "1d"]
    )
    config = f"""
        global
            nbthread {threads}
            # With fewer, HAProxy saves descriptors by closing idle upstream connections.
            maxconn {connections}
        defaults
            mode http
            timeout connect 5s
            timeout client 1h
            timeout server 1h
        {tables}
        listen gateway
            bind 127.0.0.1:{port} {"ssl crt tls.pem alpn h2,http/1.1" if pem else ""}
            http-request set-var(txn.caller) req.hdr(x-api-key),map_str(keys.map,anonymous)
            http-request track-sc0 var(txn.caller) table per_1m
            http-request return {refusal} if {{ sc_http_req_rate(0) gt {per_minute} }}
            http-request track-sc1 var(txn.caller) table per_1h
            http-request return {refusal} if {{ sc_http_req_rate(1) gt {PLENTY} }}
            http-request track-sc2 var(txn.caller) table per_1d
            http-request return {refusal} if {{ sc_http_req_rate(2) gt {PLENTY} }}
            http-response add-header X-RateLimit-Limit {per_minute}
            http-response add-header X-RateLimit-Remaining %[sc_http_req_rate(0),neg,add({per_minute})]
            http-response add-header X-RateLimit-Reset %[date(60)]
            http-reuse always
            server api 127.0.0.1:{to.port}
"""
    files = {"haproxy.cfg": config, "keys.map": "".join(f"{key} {name}\n" for name, key in KEYS.items())}
    command, core = ["haproxy", "-db", "-f", "haproxy.cfg"], SERVER_CORE if threads == 1 else None
    return bench.start("HAProxy", command, port, files=files | {"tls.pem": pem}, core=core)


def three_limits(per: str = "caller", per_minute: int = PLENTY) -> str:
    """The limits and the response style of the standard work, as policy text."""
    windows = {"minute": ("1m", per_minute), "hour": ("1h", PLENTY), "day": ("day", PLENTY)}
    return '[response]\nstyle = "plans"\n' + "".join(
        f'[limits.{name}]\nper = "{per}"\nrequests = {amount}\nwindow = "{window}"\n'
        for name, (window, amount) in windows.items()
    )


def standard_policy(per_minute: int = PLENTY) -> str:
    return '[identity.keys]\nfile = "keys.csv"\n' + three_limits(per_minute=per_minute)


def pegel(
    bench: Bench,
    to: Server,
    policy: str = standard_policy(),
    *,
    name: str = "Pegel",
    arguments: Sequence[str] = (),
    files: Mapping[str, str] | None = None,
    workers: int = 1,
    launcher: Sequence[str] = (),
) -> Server:
    """`pegel serve` with one worker and otherwise its defaults. The standard keys are in `keys.csv`.

    Several workers may use both cores. A `launcher` is a command that becomes the rest of its arguments.
    """
    port = free_port()
    options = ["--listen", f"127.0.0.1:{port}", "--upstream", to.url, "--workers", str(workers), *arguments]
    return bench.start(
        name,
        [*launcher, bench.binary, "serve", *options],
        port,
        files={"pegel.toml": policy, "keys.csv": KEYS_FILE, **(files or {})},
        env={"PEGEL_ADMIN_LISTEN": "127.0.0.1:0"},
        core=SERVER_CORE if workers == 1 else None,
    )
