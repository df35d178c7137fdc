// What the user does. Listeners are on the document, so that views are plain trees that can be drawn at any time.

import { hrefWith } from "./route.js";
import { toggleTheme } from "./theme.js";

/** @param {() => void} onRoute Called when the address has changed. */
export function listen(onRoute) {
  addEventListener("hashchange", onRoute);
  // A control's name is its parameter in the address. Typing makes no history.
  document.addEventListener("input", ({ target }) => {
    if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement)) return;
    const address = hrefWith({ [target.name]: target.value });
    if (target instanceof HTMLInputElement) history.replaceState(null, "", address);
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
  const next = destination(event.key, from instanceof Element ? from : document.body);
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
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
