// Asks the server what has changed, and fetches the present view when something has. No request is held open, since a
// browser allows only six to one server, whatever the number of tabs.

/** @import { Pulse } from "./api.d.ts" */
/** @typedef {{ data: unknown } | { status: number, error: string }} Answer A status of 0 means no answer at all. */

const BEAT_MS = 1000;
/** Events and templates are not watched, and times such as "5 min ago" age. */
const STALE_MS = 5000;
const PATIENCE_MS = 40000;

/**
 * @param {string} path
 * @returns {Promise<Answer>}
 */
async function get(path) {
  try {
    const response = await fetch(`api/${path}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return response.ok ? { data: await response.json() } : { status: response.status, error: await response.text() };
  } catch (error) {
    return { status: 0, error: String(error) };
  }
}

/**
 * Follows the server for as long as the page is open. One request is under way at a time.
 * @param {object} page
 * @param {() => string} page.wanted The path of the view to fetch.
 * @param {(pulse: Pulse | null) => void} page.onPulse With `null` once the server is gone.
 * @param {(answer: Answer) => void} page.onAnswer Only ever for the view that is still wanted.
 * @returns {() => void} Call it when the address has changed. An answer follows, also if the view is the same.
 */
export function follow({ wanted, onPulse, onAnswer }) {
  let shown = { path: "", revision: -1, at: 0 };
  let wake = () => {};
  let isAsked = false;

  async function beat() {
    const wasAsked = isAsked;
    isAsked = false;
    const answer = await get("pulse");
    const pulse = "data" in answer ? /** @type {Pulse} */ (answer.data) : null;
    onPulse(pulse);
    const path = wanted();
    const isCurrent = path === shown.path && pulse?.revision === shown.revision && Date.now() - shown.at < STALE_MS;
    if (isCurrent && !wasAsked) return;
    const view = pulse ? await get(path) : { status: 0, error: "" };
    if (path !== wanted()) return;
    shown = { path, revision: pulse?.revision ?? -1, at: Date.now() };
    onAnswer(view);
  }

  async function run() {
    for (;;) {
      const [started, path] = [Date.now(), wanted()];
      if (!document.hidden || isAsked || path !== shown.path) await beat().catch(reportError);
      if (isAsked || path !== wanted()) continue;
      // A view that is slow to make is made less often.
      await new Promise((resolve) => {
        wake = () => resolve(undefined);
        setTimeout(wake, Math.max(BEAT_MS, 3 * Math.min(Date.now() - started, STALE_MS)));
      });
    }
  }

  document.addEventListener("visibilitychange", () => wake());
  void run();
  return () => {
    isAsked = true;
    wake();
  };
}
