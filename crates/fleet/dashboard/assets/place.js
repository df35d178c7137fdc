// Where the user was on each page of the history. The browser cannot restore that, since a view arrives after the step.

/** @typedef {{ page: number, left: number, top: number, link: string | null }} Place */

/** @type {Map<string, Place>} */
const places = new Map();
/** The entry of the history that is on the screen. */
let shown = "";

history.scrollRestoration = "manual";

/** Call it when the address has changed, while the old view is still there. */
export function leave() {
  if (!shown) return;
  const table = document.querySelector(".paged");
  const link = document.activeElement?.closest("main a")?.getAttribute("href") ?? null;
  places.set(shown, { page: scrollY, left: table?.scrollLeft ?? 0, top: table?.scrollTop ?? 0, link });
}

/**
 * Call it when a view has been drawn.
 * @returns {boolean} Whether the user has come back to it, and is where they were.
 */
export function arrive() {
  if (typeof history.state !== "string") history.replaceState(String(Math.random()), "");
  const place = history.state === shown ? undefined : places.get(history.state);
  shown = history.state;
  if (!place) return false;
  const link = [...document.querySelectorAll("main a")].find((it) => it.getAttribute("href") === place.link);
  if (link instanceof HTMLElement) link.focus({ preventScroll: true });
  document.querySelector(".paged")?.scrollTo(place.left, place.top);
  scrollTo(0, place.page);
  return true;
}
