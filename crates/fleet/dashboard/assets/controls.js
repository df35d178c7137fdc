// What the user does. Listeners are on the document, so that views are plain trees that can be drawn at any time.

import { hrefWith } from "./route.js";
import { toggleTheme } from "./theme.js";

/**
 * Keys that were meant for a list which had not come yet.
 * @type {string[]}
 */
const early = [];

/** @param {() => void} onRoute Called when the address has changed. */
export function listen(onRoute) {
  addEventListener("hashchange", onRoute);
  // A control's name is its parameter in the address. Typing makes no history.
  document.addEventListener("input", ({ target }) => {
    if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement)) return;
    early.length = 0;
    const address = hrefWith({ [target.name]: target.value });
    if (target instanceof HTMLInputElement) history.replaceState(history.state, "", address);
    else history.pushState(null, "", address);
    onRoute();
  });
  document.addEventListener("click", ({ target }) => {
    const action = target instanceof Element && target.closest("[data-action]")?.getAttribute("data-action");
    if (action === "theme") toggleTheme();
    if (action === "skip") document.getElementById("view")?.focus();
  });
  document.addEventListener("keydown", onKey);
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const from = event.target;
  if (event.ctrlKey || event.metaKey || event.altKey || from instanceof HTMLSelectElement) return;
  const isForList = early.length > 0 || (from instanceof HTMLInputElement && event.key === "ArrowDown");
  if (isForList && ["ArrowDown", "ArrowUp", "Enter"].includes(event.key) && document.querySelector("[aria-busy]")) {
    event.preventDefault();
    early.push(event.key);
    return;
  }
  const next = destination(event.key, from instanceof Element ? from : document.body);
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
}

/** Call it when a view has been drawn. */
export function replayKeys() {
  for (const key of early.splice(0)) {
    const from = document.activeElement ?? document.body;
    const next = destination(key, from);
    if (next instanceof HTMLElement) next.focus();
    else if (key === "Enter" && from instanceof HTMLAnchorElement) from.click();
  }
}

/**
 * `/` goes to the search. The arrows go from there into the table, and from row to row.
 * @param {string} key
 * @param {Element} from
 */
function destination(key, from) {
  if (from instanceof HTMLInputElement) return key === "ArrowDown" ? document.querySelector("tbody a") : null;
  const search = document.querySelector("input[type=search]");
  const row = from.closest("tbody tr");
  if (key === "/") return search;
  if (key === "ArrowDown") return row?.nextElementSibling?.querySelector("a");
  if (key === "ArrowUp" && row) return row.previousElementSibling?.querySelector("a") ?? search;
  return null;
}
