// The stages of a rollout, side by side.

import { h } from "../dom.js";
import { tags } from "../parts.js";
import { look, mark, sign } from "../state.js";

/** @import { Stage } from "../api.d.ts" */

/**
 * @param {Stage[]} stages
 * @param {string | null} names What names the rollout on the command line.
 */
export function stageList(stages, names) {
  const items = stages.map((it) => stage(it, names));
  return h("ol.stages", items);
}

/**
 * @param {Stage} stage
 * @param {string | null} names
 */
function stage({ name, state, waitsFor, clusters = [] }, names) {
  const members = clusters.map((it) =>
    h("span.tag", { title: it.state && look(it.state).label }, it.state && sign(it.state), it.name),
  );
  const hint = state === "AwaitingApproval" && [", by ", h("code", `navarch rollout approve ${names}`)];
  return h(
    `li.stage.${look(state ?? "Waiting").tone}`,
    h("p.title", h("strong", name), state && mark(state)),
    tags(members),
    waitsFor && h("p.reason", `Waits for ${waitsFor}`, hint),
  );
}
