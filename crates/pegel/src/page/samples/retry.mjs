/**
 * @param {string | URL} url
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
export async function fetchWithRetry(url, options = {}, retries = 3) {
  const isSafeToRepeat =
    ["GET", "HEAD"].includes((options.method ?? "GET").toUpperCase()) ||
    new Headers(options.headers).has("Idempotency-Key");
  for (let attempt = 0; ; attempt++) {
    let seconds = 2 ** attempt * (0.5 + Math.random() / 2);
    try {
      const response = await fetch(url, options);
      const retryAfter = Number(response.headers.get("Retry-After"));
      const isTemporary =
        [429, 503].includes(response.status) || (response.status === 409 && retryAfter > 0);
      const isFinal = response.headers.get("x-should-retry") === "false";
      if (!isTemporary || isFinal || attempt === retries) return response;
      await response.body?.cancel();
      if (retryAfter > 0) seconds = retryAfter + Math.random() / 4;
    } catch (error) {
      if (!isSafeToRepeat || options.signal?.aborted || attempt === retries) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  }
}
