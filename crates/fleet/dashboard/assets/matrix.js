// A table with a column for each cluster. It scrolls under its headings and beside its names.

import { h } from "./dom.js";
import { mark, sign } from "./state.js";

/** @import { Child } from "./dom.js" */
/** @typedef {{ name: string, down: boolean, caption?: string }} Column */
/**
 * @typedef {object} Line
 * @property {Record<string, string>} key
 * @property {string} state
 * @property {Child} name
 * @property {string} total
 * @property {Child[]} cells One for each column.
 * @property {string} note
 */

/** With more columns, their headings stand upright. */
const ROOMY_COLUMNS = 7;

/**
 * @param {[subject: string, total: string]} headings
 * @param {Column[]} columns
 * @param {Line[]} lines
 */
export function matrix([subject, total], columns, lines) {
  const isDense = columns.length > ROOMY_COLUMNS;
  const scope = { scope: "col" };
  const head = h(
    "tr",
    h("th.state", scope, h("span", "State")),
    h("th.pinned", scope, subject),
    h("th.number", scope, total),
    columns.map(column),
    h("td"),
  );
  const body = lines.map(({ key, state, name, total, cells, note }) =>
    h(
      "tr",
      key,
      h("td.state", { title: note }, mark(state)),
      h("th.pinned", { scope: "row" }, name),
      h("td.number", total),
      cells.map((cell) => h("td.cell", cell)),
      h("td.why", { title: note }, !isDense && h("span.note", note)),
    ),
  );
  return h(
    "div.scroller.paged",
    { tabindex: 0, role: "region", "aria-label": `${subject}s by cluster` },
    h(isDense ? "table.matrix.dense" : "table.matrix", h("thead", head), h("tbody", body)),
  );
}

/** @param {Column} column */
function column({ name, down, caption }) {
  const label = h("span.label", down && sign("NotReady"), h("span", name));
  return h("th.column", { scope: "col", title: name, "data-key": name }, label, caption && h("small", caption));
}
