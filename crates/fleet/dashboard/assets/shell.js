// What surrounds every view: the navigation, and word of a lost connection.

import { h } from "./dom.js";
import { ago, sentence } from "./format.js";
import { current, href } from "./route.js";
import { icon, mark } from "./state.js";

/** @import { Pulse } from "./api.d.ts" */

const TABS = {
  fleet: "Fleet",
  workloads: "Workloads",
  "what-if": "What if",
  services: "Services",
  releases: "Releases",
};

/**
 * @param {Pulse | null} pulse The last one that came.
 * @param {boolean} isGone Whether the dashboard's own server has stopped.
 */
export function bar(pulse, isGone) {
  const here = current().view === "workload" ? "workloads" : current().view;
  const tabs = Object.entries(TABS).map(([view, label]) =>
    h("a", { href: href(view), "aria-current": view === here && "page" }, label),
  );
  const connection = isGone || pulse?.vitals.lost ? "Offline" : "Live";
  return [
    h("button.skip", { type: "button", "data-action": "skip" }, "Skip to content"),
    h("span.brand", h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "navarch"),
    h("nav", { "aria-label": "Views" }, tabs),
    pulse && h("span.hub", { title: "The hub" }, pulse.hub, pulse.namespace && ` · namespace ${pulse.namespace}`),
    pulse && mark(connection),
    h("button.theme", { type: "button", "data-action": "theme", "aria-label": "Switch light and dark" }, icon("theme")),
  ];
}

/** @param {Pulse | null} pulse `null` if the dashboard's own server has stopped. */
export function alarms(pulse) {
  if (!pulse) {
    return alarm("The dashboard has stopped", "Run navarch dashboard again, and open the new URL that it prints.");
  }
  const { lost, stopped } = pulse.vitals;
  if (lost) {
    const detail = `${sentence(lost.why)} What you see is what was known then. It updates when the hub is back.`;
    return alarm(`Lost the hub ${ago(lost.since)}`, detail);
  }
  return stopped && alarm("The controllers are not running", `${stopped}.`);
}

/**
 * @param {string} title
 * @param {string} detail
 */
function alarm(title, detail) {
  return h("p.alarm", icon("off"), h("span", h("strong", `${title}. `), detail));
}
