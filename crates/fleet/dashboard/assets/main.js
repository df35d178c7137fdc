// Joins the address, the server and the views.

import { listen, replayKeys } from "./controls.js";
import { h, update } from "./dom.js";
import { sentence } from "./format.js";
import { follow } from "./live.js";
import { blank } from "./parts.js";
import { arrive, leave } from "./place.js";
import { current, href, param } from "./route.js";
import { alarms, bar } from "./shell.js";
import { restoreTheme } from "./theme.js";
import { fleet } from "./views/fleet.js";
import { grid } from "./views/grid.js";
import { releases } from "./views/releases.js";
import { services } from "./views/services.js";
import { whatIf } from "./views/what-if.js";
import { workload } from "./views/workload.js";

/** @import { Pulse } from "./api.d.ts" */
/** @import { Child } from "./dom.js" */
/** @import { Answer } from "./live.js" */

/** @type {Map<string, { title: string, draw: (data: never, pulse: Pulse | null) => Child }>} */
const VIEWS = new Map(
  Object.entries({
    fleet: { title: "Fleet", draw: fleet },
    workloads: { title: "Workloads", draw: grid },
    workload: { title: "Workload", draw: workload },
    "what-if": { title: "What if", draw: whatIf },
    services: { title: "Services", draw: services },
    releases: { title: "Releases", draw: releases },
  }),
);

const [header, banners, main] = [byId("bar"), byId("alarms"), byId("view")];
/** @type {Pulse | null} */
let lastPulse = null;
/** What is on the screen. A new subject is a new page, while new filters change the page in place. */
let drawn = { subject: "", page: "" };

/** @param {string} id */
function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

function subject() {
  const { view, params } = current();
  return view === "workload" ? `${view}?${params}` : view;
}

/** @param {Pulse | null} pulse */
function onPulse(pulse) {
  lastPulse = pulse ?? lastPulse;
  update(header, bar(lastPulse, !pulse));
  update(banners, alarms(pulse));
  main.classList.toggle("stale", !pulse || pulse.vitals.lost !== null);
}

/** @param {Answer} answer */
function onAnswer(answer) {
  const view = VIEWS.get(current().view);
  document.title = `${param("name") || view?.title || "Not found"} · navarch`;
  main.removeAttribute("aria-busy");
  const back = h("a", { href: href("workloads") }, "See all workloads");
  const start = h("a", { href: href(current().view) }, "Start this view afresh");
  if (view && "data" in answer) show(view.draw(/** @type {never} */ (answer.data), lastPulse));
  else if ("data" in answer || answer.status === 404)
    show(blank("Not found", explain(answer), (!view || current().view === "workload") && back));
  else if (answer.status === 403) show(blank("Out of your sight", explain(answer), back));
  else if (answer.status === 400) show(blank("This address is not valid", explain(answer), start));
  else if (answer.status === 503) show(blank("Reading the hub…", "A large fleet takes a moment."));
  else if (answer.status !== 0 || drawn.subject !== subject())
    show(blank("This view cannot be shown", explain(answer)));
  replayKeys();
}

/** @param {Answer} answer */
function explain(answer) {
  return "error" in answer && answer.status ? sentence(answer.error) : "There is nothing to show here.";
}

/** @param {Child} content */
function show(content) {
  const before = drawn;
  drawn = { subject: subject(), page: param("page") };
  if (drawn.subject !== before.subject) main.replaceChildren();
  update(main, content);
  const isNew = drawn.subject !== before.subject && before.subject !== "";
  if (isNew) main.focus({ preventScroll: true });
  if (arrive()) return;
  if (isNew) scrollTo(0, 0);
  else if (drawn.page !== before.page) main.querySelector(".paged")?.scrollTo({ top: 0 });
}

restoreTheme();
update(header, bar(null, false));
update(main, blank("Reading the hub…", ""));
const refresh = follow({
  wanted: () => `${VIEWS.has(current().view) ? current().view : "none"}?${current().params}`,
  onPulse,
  onAnswer,
});
listen(() => {
  leave();
  main.setAttribute("aria-busy", "true");
  refresh();
});
