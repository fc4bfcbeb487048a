import random
import time

import requests


def send_with_retry(
    session: requests.Session, request: requests.Request, retries: int = 3
) -> requests.Response:
    prepared = session.prepare_request(request)
    is_safe_to_repeat = prepared.method in ("GET", "HEAD") or "Idempotency-Key" in prepared.headers
    for attempt in range(retries):
        seconds = 2**attempt * random.uniform(0.5, 1)
        try:
            response = session.send(prepared, timeout=60)
            retry_after = response.headers.get("Retry-After", "")
            status = response.status_code
            is_temporary = status in (429, 503) or (status == 409 and retry_after.isdigit())
            if not is_temporary or response.headers.get("x-should-retry") == "false":
                return response
            if retry_after.isdigit():
                seconds = int(retry_after) + random.uniform(0, 0.25)
        except (requests.ConnectionError, requests.Timeout):
            if not is_safe_to_repeat:
                raise
        time.sleep(seconds)
    return session.send(prepared, timeout=60)
