// Workloads by cluster.

import { h } from "../dom.js";
import { number } from "../format.js";
import { matrix } from "../matrix.js";
import {
  blank,
  chip,
  firstWorkload,
  fraction,
  heading,
  key,
  notices,
  pager,
  search,
  select,
  workloadLink,
} from "../parts.js";
import { href, hrefWith, param } from "../route.js";

/** @import { Grid } from "../api.d.ts" */

/** @param {Grid} data */
export function grid(data) {
  return [
    heading("Workloads", "Ready and desired replicas in each cluster, worst first."),
    notices(data.notices),
    data.empty
      ? h("section.card", firstWorkload())
      : [toolbar(data), h("section.card.filling", data.rows.total > 0 ? copies(data) : noMatch(), pager(data.rows))],
  ];
}

/** @param {Grid} data */
function toolbar({ counts, namespaces, kinds, clusters }) {
  const { attention = 0, changing = 0, fine = 0 } = counts;
  /** @type {(show: string, label: string, count: number) => Element} */
  const choice = (show, label, count) =>
    h(
      "a",
      { href: hrefWith({ show }), "aria-current": param("show") === show && "true" },
      label,
      h("span.count", number(count)),
    );
  return h(
    "div.toolbar",
    { role: "search" },
    search("Search workloads"),
    h(
      "nav.segments",
      { "aria-label": "State" },
      choice("", "All", attention + changing + fine),
      choice("attention", "Needs attention", attention),
      choice("changing", "In progress", changing),
      choice("fine", "Healthy", fine),
    ),
    select("namespace", "All namespaces", namespaces),
    select("kind", "All kinds", kinds),
    select("cluster", "All clusters", clusters),
  );
}

function noMatch() {
  return blank("No workload matches", h("a", { href: href("workloads") }, "Clear the search and the filters"));
}

/** @param {Grid} data */
function copies({ columns, rows }) {
  const lines = rows.items.map((row) => {
    const byCluster = new Map(Object.entries(row.cells));
    const cells = columns.map(({ name }) => {
      const cell = byCluster.get(name);
      return cell && chip(name, cell);
    });
    return { key: key(row), state: row.state, name: workloadLink(row), total: fraction(row), cells, note: row.note };
  });
  return matrix(["Workload", "Ready"], columns, lines);
}
