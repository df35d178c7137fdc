// The mesh's services by zone.

import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { matrix } from "../matrix.js";
import { blank, heading, notices, pager, search } from "../parts.js";
import { sign } from "../state.js";

/** @import { Services } from "../api.d.ts" */

/** @param {Services} data */
export function services(data) {
  return [
    heading("Services", "Ready endpoints in each zone of the mesh, worst first."),
    notices(data.notices),
    content(data),
  ];
}

/** @param {Services} data */
function content(data) {
  if (!data.enabled) {
    const advice = [
      "Turn it on with ",
      h("code", "navarch up --mesh"),
      " or ",
      h("code", "navarch init --with-mesh"),
      ".",
    ];
    return h("section.card", blank("The mesh does not run on this hub", advice));
  }
  if (data.empty) {
    const advice = [
      "A Service appears once it selects a pod annotated ",
      h("code", "dubbo.io/xds-enable: enabled"),
      ".",
    ];
    return h("section.card", blank("No services yet", advice));
  }
  const found = data.rows.total > 0 ? byZone(data) : blank("No service matches");
  return [
    h("div.toolbar", { role: "search" }, search("Search services")),
    h("section.card.filling", found, pager(data.rows)),
  ];
}

/** @param {Services} data */
function byZone({ zones, rows }) {
  const lines = rows.items.map(({ mesh, tag, state, endpoints, clients }) => {
    const counts = new Map(Object.entries(endpoints));
    const [, service = tag, namespace, port] = /^([^_]+)_([^_]+)_svc_(\d+)$/.exec(tag) ?? [];
    const address = h("span", { title: tag }, service, namespace && h("span.quiet", `.${namespace}:${port}`));
    const lacking = zones.filter((zone) => counts.get(zone.name) === 0).map((zone) => zone.name);
    const silent = zones.filter((zone) => zone.down && counts.get(zone.name)).map((zone) => zone.name);
    const notes = [
      lacking.length > 0 && `${lacking.join(", ")}: no pod is ready`,
      silent.length > 0 && `${silent.join(", ")}: the cluster is down`,
    ];
    return {
      key: { "data-key": `${mesh}/${tag}` },
      state,
      name: h("span.named", address, mesh !== "default" && h("span.kind", `Mesh ${mesh}`)),
      total: number(clients),
      cells: zones.map((zone) => endpointsIn(zone, counts.get(zone.name))),
      note: notes.filter(Boolean).join(" · "),
    };
  });
  const columns = zones.map((zone) => ({ ...zone, caption: zone.enabled ? zone.region : "disabled" }));
  return matrix(["Service", "Clients"], columns, lines);
}

/**
 * @param {Services["zones"][number]} zone
 * @param {number | undefined} count
 */
function endpointsIn({ name, down }, count) {
  if (count === undefined) return "";
  const title = `${name}: ${counted(count, "ready endpoint")}${down ? ", as last heard before its cluster went down" : ""}`;
  if (down) return h("span.chip.bad", { title }, sign("ClusterNotReady"), number(count));
  return count > 0
    ? h("span.chip.good", { title }, number(count))
    : h("span.chip.warn", { title }, sign("Degraded"), "0");
}
