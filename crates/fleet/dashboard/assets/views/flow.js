// A workload's way from its template, through its policy, to its clusters.

import { h } from "../dom.js";
import { ago, counted, sentence } from "../format.js";
import { fraction, tags } from "../parts.js";
import { href } from "../route.js";
import { look, mark } from "../state.js";

/** @import { Cell, Finding, Workload } from "../api.d.ts" */
/** @import { Child } from "../dom.js" */

/** How many copies, and how many reasons for having none, are shown before the rest is folded away. */
const UNFOLDED = 8;
const CAUSES = 4;
const TONES = ["bad", "warn", "busy", "idle", "good"];

/** @param {Workload} data */
export function flow(data) {
  const rank = (/** @type {Cell} */ cell) => TONES.indexOf(look(cell.state).tone);
  const cells = Object.entries(data.row.cells).sort(([, a], [, b]) => rank(a) - rank(b));
  const branches = [
    ...fold(
      cells.map(([name, cell]) => copy(data, name, cell)),
      "in",
      "more clusters",
    ),
    ...fold(data.leftOut.map(leftOut), "out", "more reasons for leaving clusters out"),
  ];
  const none = h("li.out", h("div.node", h("p.quiet", "It has no cluster.")));
  return h(
    "section.flow",
    h("div.step", h("h2", "Template"), template(data)),
    h("div.step", h("h2", "Policy"), policy(data)),
    h("div.branches", h("h2", "Clusters"), h("ul", branches.length > 0 ? branches : none)),
  );
}

/**
 * @param {Element[]} branches
 * @param {"in" | "out"} way
 * @param {string} what
 */
function fold(branches, way, what) {
  const rest = branches.slice(UNFOLDED);
  if (rest.length < 2) return branches;
  const folded = h("details", h("summary", `${rest.length} ${what}`), h("ul", rest));
  return [...branches.slice(0, UNFOLDED), h(`li.${way}.folded`, { "data-key": what }, folded)];
}

/** @param {[string, Child][]} entries Those without a value are left out. */
function facts(entries) {
  const given = entries.filter(([, value]) => value);
  return given.length > 0 && h("dl.facts", ...given.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

/** @param {Workload} data */
function template({ row, apiVersion, template }) {
  const images = template?.images ?? [];
  return h(
    "div.node",
    h("p.title", h("strong", row.name), h("span.kind", row.kind)),
    facts([
      ["API", apiVersion],
      ["Namespace", row.namespace],
      ["Image", images.length > 0 && images.map(breakable)],
      ["Created", template?.created && ago(template.created)],
    ]),
  );
}

/** @param {string} image */
function breakable(image) {
  return h("code", ...image.split(/(?<=\/)/).map((part) => [part, h("wbr")]));
}

/** @param {Workload} data */
function policy({ policy, claim, terms, neededBy }) {
  const without =
    neededBy.total > 0
      ? `It is a dependency, and follows ${counted(neededBy.total, "workload")}.`
      : claim && sentence(claim);
  if (!policy) return h("div.node", h("p.title", h("strong", "None")), h("p.reason", without));
  return h(
    "div.node",
    h("p.title", h("strong", policy.name), h("span.kind", policy.kind)),
    facts(terms),
    claim && h("p.reason", sentence(claim)),
  );
}

/**
 * @param {Workload} data
 * @param {string} name
 * @param {Cell} cell
 */
function copy({ placed, findings }, name, cell) {
  const plan = new Map(Object.entries(placed)).get(name);
  const { tone } = look(cell.state);
  // The plan tells why a copy is held, which must not hide that it is broken too.
  const trouble =
    tone === "bad" || tone === "warn" ? cell.message : (plan?.blocked ?? (tone !== "good" && cell.message));
  const finding = findings.find((it) => it.cluster === name);
  const why = [plan?.why, plan?.overrides && counted(plan.overrides, "override")].filter(Boolean).join(" · ");
  const link = h("a", { href: href("workloads", { cluster: name }) }, name);
  return h(
    "li.in",
    { "data-key": name },
    h(
      `div.node.${tone}`,
      h("p.title", link, h("span.kind", why), h("strong.share", fraction(cell)), mark(cell.state)),
      trouble && h("p.reason", sentence(trouble)),
      finding?.causes.length ? finding.causes.slice(0, CAUSES).map(cause) : cell.cause && h("p.cause", cell.cause),
      finding?.unread && h("p.reason", sentence(`the cluster may know more, but ${finding.unread}`)),
    ),
  );
}

/** @param {Finding["causes"][number]} cause */
function cause({ summary, detail, pods = [], time }) {
  const where = pods.length > 1 ? `${pods[0]} and ${counted(pods.length - 1, "more pod")}` : pods[0];
  const aside = [where, time && ago(time)].filter(Boolean).join(" · ");
  return h("div.cause", h("strong", summary), detail && h("code", detail), aside && h("p.reason", aside));
}

/** @param {[string, string[]]} group */
function leftOut([why, clusters]) {
  const names = tags(clusters.map((name) => h("span.name", name)));
  return h(
    "li.out",
    { "data-key": why },
    h("div.node", h("div.title", names, h("span.verdict", "Left out")), h("p.reason", sentence(why))),
  );
}
