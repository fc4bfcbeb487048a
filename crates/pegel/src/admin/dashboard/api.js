// The admin API, and the forms of its answers.

/** @template T @typedef {{ items: T[], next: string | null }} Page */
/** @typedef {{ time: string, admitted: number, refused: number }} Step */
/**
 * @typedef {{ time: string, version: string, time_zone: string, plans: string[], shadow_limits: string[],
 *   store: { kind: 'memory' | 'sqlite' | 'redis', place: string, fault: string | null },
 *   traffic: { step_seconds: number, steps: Step[], limits: { limit: string, refused: number, would_refuse: number }[],
 *     callers: { caller: string, admitted: number, refused: number }[] } }} Overview
 * @typedef {{ time: string, trace_id: string | null, caller: string, method: string, path: string,
 *   status: number | null, reason: string | null, limit: string | null, is_shadow: boolean }} Refused
 * @typedef {{ id: string, secret?: string, status: string, is_in_file: boolean, attributes: Record<string, string>,
 *   note: string | null, expires_at: string | null, overlap_until: string | null }} Key
 * @typedef {{ id: string, limit: string, subject: string, amount: string, reason: string, expires_at: string | null }} Override
 * @typedef {{ period_start: string, period_end: string, runs_out_at: string | null,
 *   points: { time: string, percent_left: number }[] }} BurnDown
 * @typedef {{ limit: string, unit: string, window: string | null, routes: string[], subject: string, amount: string,
 *   capacity: string, used: string, remaining: string, percent: number, is_exhausted: boolean, is_shadow: boolean,
 *   ready_at: string | null, resets_at: string | null, plan: string | null, override: Override | null,
 *   burn_down: BurnDown | null }} Standing
 * @typedef {{ attributes: Record<string, string>, key: Key | null, limits: Standing[], refusals: Refused[] }} Usage
 * @typedef {{ id: string, limit: string, subject: string, holder: string, running: number, idle_until: string | null }} Slot
 * @typedef {{ id: string, limit: string, subject: string, locked_until: string }} Lockout
 * @typedef {{ time: string, action: string, subject: string, detail: string, reason: string | null,
 *   actor: string | null, address: string }} Change
 * @typedef {(query: Record<string, string>, overview: Overview) => Promise<Child[]>} View
 */

/** The token lives as long as the tab, and is sent only by this script. */
const TOKEN = 'pegel-token';

class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/**
 * Paths are relative, so the dashboard also works below a prefix of a reverse proxy.
 * @param {string} method @param {string} path @param {object} [body]
 */
async function request(method, path, body) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}`, 'pegel-actor': 'dashboard' };
  const response = await fetch(`v1/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error('the gateway does not answer');
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `the answer was ${response.status}` }));
  throw new Refusal(response.status, problem.detail);
}

/** @template T @param {string} method @param {string} path @param {object} [body] @returns {Promise<T>} */
async function send(method, path, body) {
  const response = await request(method, path, body);
  return JSON.parse((await response.text()) || 'null');
}

/** @template T @param {string} path @param {Record<string, string>} [query] @returns {Promise<T>} */
const get = (path, query = {}) => send('GET', `${path}?${new URLSearchParams(query)}`);

/** @param {string} collection @param {string} id */
const item = (collection, id) => `${collection}/${encodeURIComponent(id)}`;
