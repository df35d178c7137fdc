// The releases: how far each has come, what it is made of, and what its last revisions changed.

import { h } from "../dom.js";
import { ago, counted } from "../format.js";
import { blank, heading, key, lines, notices, pager, search, section, workloadLink } from "../parts.js";
import { mark } from "../state.js";
import { stageList } from "./stages.js";

/** @import { Release, Releases, Row } from "../api.d.ts" */

/** @param {Releases} data */
export function releases(data) {
  return [
    heading("Releases", "Applications that go through their stages as one, worst first."),
    notices(data.notices),
    ...content(data),
  ];
}

/** @param {Releases} data */
function content({ empty, rows }) {
  if (empty) {
    const advice = ["Give a RolloutPolicy ", h("code", "release: {}"), ", and its objects appear here as one."];
    return [h("section.card", blank("No releases yet", advice))];
  }
  return [
    h("div.toolbar", { role: "search" }, search("Search releases")),
    rows.total > 0 ? rows.items.map(release) : h("section.card", blank("No release matches")),
    rows.total > rows.size && h("section.card", pager(rows)),
  ];
}

/** @param {Row} row */
function fault({ state, note }) {
  return (
    ["Outage", "Unschedulable", "Failed", "Unhealthy", "Stuck", "Diverged"].includes(state) &&
    h("p.reason", lines(note))
  );
}

/** @param {Release} release */
function release({ namespace, name, arguments: names, state, message, stages, objects, total, revisions }) {
  const rows = objects.map((it) =>
    h("tr", key(it), h("td.state", mark(it.state)), h("th", { scope: "row" }, workloadLink(it, ""), fault(it))),
  );
  const history = revisions.map(({ number, time, outcome, events }) => {
    const told = events.map((event) => h("div", event));
    const title = h("th", { scope: "row" }, `Revision ${number}`, h("div.quiet", ago(time)));
    return h("tr", title, h("td.why", h("strong", outcome), told));
  });
  const more = total > objects.length && h("tr", h("td"), h("td.quiet", `${counted(total, "object")} in all`));
  return section(
    namespace ? `${namespace}/${name}` : name,
    [mark(state), " · ", message],
    stageList(stages, names),
    h(
      "div.columns",
      h("div.wide", h("table.stacked", h("tbody", history))),
      h("div.narrow", h("table.stacked", h("tbody", rows, more))),
    ),
  );
}
