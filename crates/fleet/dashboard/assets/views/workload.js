// One workload: where it is and why, and what changes it on the way.

import { h } from "../dom.js";
import { ago, counted, number } from "../format.js";
import { fraction, heading, key, lines, notices, section, tags, workloadLink } from "../parts.js";
import { href } from "../route.js";
import { icon, mark, sign } from "../state.js";
import { flow } from "./flow.js";
import { stageList } from "./stages.js";

/** @import { Diff, Happening, Row, Template, Workload } from "../api.d.ts" */

/** @param {Workload} data */
export function workload(data) {
  const { row, rollout, neededBy } = data;
  const trail = [
    h("a", { href: href("workloads") }, "Workloads"),
    row.namespace && h("a", { href: href("workloads", { namespace: row.namespace }) }, row.namespace),
  ];
  const total = row.desired !== null && h("dl.figures", h("div", h("dt", "Replicas ready"), h("dd", fraction(row))));
  const unlisted = neededBy.total > neededBy.items.length && `${neededBy.items.length} of ${number(neededBy.total)}`;
  return [
    h("nav.trail", { "aria-label": "Breadcrumb" }, trail),
    heading([row.name, h("span.kind", row.kind)], [mark(row.state), h("span.lines", lines(row.note))], total),
    notices(data.notices),
    data.warnings.map((warning) => h("p.notice.warn", icon("warning"), h("span", warning))),
    flow(data),
    rollout && staging(rollout, row),
    h(
      "div.columns",
      h(
        "div.wide",
        data.overrides.length > 0 && section("Overrides", "", data.overrides.map(diff)),
        data.events && section("Recent Events", "", events(data.events)),
      ),
      h(
        "div.narrow",
        data.dependencies.length > 0 && section("Dependencies", "", list(data.dependencies.map(dependency))),
        neededBy.total > 0 && section("Needed by", unlisted, list(neededBy.items.map(relative))),
        data.template && metadata(data.template),
      ),
    ),
  ];
}

/** @param {Element[]} rows */
function list(rows) {
  return h("div.scroller", h("table", h("tbody", rows)));
}

/**
 * @param {NonNullable<Workload["rollout"]>} rollout
 * @param {Row} row
 */
function staging({ policy, release, arguments: names, message, stages }, row) {
  const aside = [`Policy ${policy}`, message && !row.note.includes(message) && message].filter(Boolean).join(" · ");
  const link = release && [h("a", { href: href("releases", { search: release }) }, `Release ${release}`), " · "];
  return section("Staged rollout", [link, aside], stageList(stages, names));
}

/** @param {Diff} diff */
function diff({ policy, index, clusters, fields }) {
  const changes = fields.map(({ path, before, after }) =>
    h(
      "div.change",
      h("code.path", path),
      before !== null && h("del", h("span.gutter", "−"), before),
      after !== null && h("ins", h("span.gutter", "+"), after),
    ),
  );
  const rule = h("span.kind", policy.kind, index !== undefined && ` · overrideRules[${index}]`);
  return h(
    "article.diff",
    h(
      "div.title",
      h("strong", policy.name),
      rule,
      tags(
        clusters.map((name) => h("span.tag", name)),
        4,
      ),
    ),
    changes.length > 0 ? changes : h("p.reason", "It changes nothing."),
  );
}

/** @param {Workload["dependencies"][number]} dependency */
function dependency({ kind, name, row }) {
  if (row) return relative(row);
  const why = { title: "It is not on the hub, or is never propagated" };
  const named = h("span.named", h("span", name), h("span.kind", kind));
  return h("tr", why, h("td.state", mark("Missing")), h("th", { scope: "row" }, named));
}

/** @param {Row} row */
function relative(row) {
  return h(
    "tr",
    key(row),
    h("td.state", { title: row.note }, mark(row.state)),
    h("th", { scope: "row" }, workloadLink(row, "")),
  );
}

/** @param {Happening[]} all */
function events(all) {
  if (all.length === 0) return h("p.none", "None. navarch records only what a person should know.");
  const items = all.map(({ warning, reason, message, count, time }) =>
    h(
      "li",
      sign(warning ? "Warning" : "Normal"),
      h("div.what", h("strong", reason), count > 1 && h("span.kind", counted(count, "time")), h("p.reason", message)),
      time && h("time.quiet", { datetime: time, title: time }, ago(time)),
    ),
  );
  return h("ul.events", items);
}

/** @param {Template} template */
function metadata({ labels, annotations }) {
  return Object.entries({ Labels: labels, Annotations: annotations }).map(([title, entries]) => {
    const pairs = Object.entries(entries).map(([name, value]) => h("div", h("dt", name), h("dd", value)));
    return pairs.length > 0 && section(title, "", h("dl.metadata", pairs));
  });
}
