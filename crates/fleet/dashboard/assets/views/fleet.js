// Clusters and hosted control planes, under what needs a person.

import { h } from "../dom.js";
import { age, counted, duration, number } from "../format.js";
import {
  blank,
  firstWorkload,
  fraction,
  gauge,
  heading,
  key,
  lines,
  notices,
  RESOURCES,
  section,
  table,
  workloadLink,
} from "../parts.js";
import { href } from "../route.js";
import { mark } from "../state.js";

/** @import { Fleet, Member, Pulse, Tenant } from "../api.d.ts" */
/** @import { Child } from "../dom.js" */

/** How many clusters, and how many control planes, the list of problems names. */
const DOWN_SHOWN = 4;

/**
 * @param {Fleet} data
 * @param {Pulse | null} pulse
 */
export function fleet(data, pulse) {
  const down = data.clusters?.filter((it) => !it.ready) ?? [];
  return [
    heading("Fleet", verdict(data, down.length, pulse), figures(data, down.length)),
    notices(data.notices),
    problems(data, down),
    data.empty && data.clusters?.length !== 0 && h("section.card", firstWorkload()),
    data.clusters &&
      section("Clusters", data.clusters.length > 0 && "Percentages are what pods request", members(data.clusters)),
    data.tenants.length > 0 && section("Hosted control planes", "", tenants(data.tenants)),
  ];
}

/**
 * @param {Fleet} data
 * @param {number} down
 * @param {Pulse | null} pulse
 */
function verdict({ clusters, counts, empty, notices, others, outages, tenants }, down, pulse) {
  /** @type {(count: number, noun: string, one: string, many: string) => string | false} */
  const clause = (count, noun, one, many) => count > 0 && `${counted(count, noun)} ${count === 1 ? one : many}`;
  const broken = tenants.filter((it) => it.state === "NotReady").length;
  const { attention = 0, changing = 0 } = counts;
  const troubles = [
    clause(down, "cluster", "is down", "are down"),
    clause(broken, "control plane", "is not ready", "are not ready"),
    clause(outages, "workload", "is not known to run", "are not known to run"),
    clause(attention - outages, outages > 0 ? "other workload" : "workload", "needs attention", "need attention"),
    attention === 0 && clause(others.total, "problem", "needs attention", "need attention"),
  ].filter(Boolean);
  if (troubles.length > 0) return `${new Intl.ListFormat("en").format(troubles.map(String))}.`;
  if (pulse?.vitals.lost || pulse?.vitals.stopped) return "How the fleet stands now is not known.";
  if (clusters?.length === 0) return "This hub has no clusters yet.";
  if (empty) return pulse?.namespace ? "This namespace has no workloads yet." : "This hub has no workloads yet.";
  if (changing > 0) {
    const words = clause(changing, "workload", "is in progress or held", "are in progress or held");
    return h("a", { href: href("workloads", { show: "changing" }) }, `${words}.`);
  }
  return notices.length > 0 ? "Nothing that you can see needs attention." : "Nothing needs attention.";
}

/**
 * @param {Fleet} data
 * @param {number} down
 */
function figures({ clusters, counts, replicas }, down) {
  const { attention = 0, changing = 0, fine = 0 } = counts;
  /** @type {(label: string, good: number, all: number) => Child} */
  const figure = (label, good, all) =>
    all > 0 && h("div", h("dt", label), h("dd", number(good), h("span.quiet", ` / ${number(all)}`)));
  return h(
    "dl.figures",
    figure("Clusters ready", (clusters?.length ?? 0) - down, clusters?.length ?? 0),
    figure("Workloads healthy", fine, attention + changing + fine),
    figure("Replicas ready", replicas.ready ?? 0, replicas.desired ?? 0),
  );
}

/**
 * @param {Fleet} data
 * @param {Member[]} down
 */
function problems({ problems, others, counts, tenants }, down) {
  /** @type {(id: Record<string, string>, state: string, subject: Child, why: Child) => Element} */
  const row = (id, state, subject, why) =>
    h("tr", id, h("td.state", mark(state)), h("th", { scope: "row" }, subject), h("td.why", why));
  /** @type {(name: Child, kind: string) => Element} */
  const named = (name, kind) => h("span.named", name, h("span.kind", kind));
  const rows = [
    ...down.slice(0, DOWN_SHOWN).map(({ name, why, since, workloads }) => {
      const link = h("a", { href: href("workloads", { cluster: name }) }, name);
      const effect = [since && `for ${duration(age(since))}`, `${counted(workloads, "workload")} there`, why];
      return row({ "data-key": name }, "NotReady", named(link, "Cluster"), effect.filter(Boolean).join(" · "));
    }),
    ...tenants
      .filter((it) => it.state === "NotReady")
      .slice(0, DOWN_SHOWN)
      .map(({ namespace, name, state, why }) =>
        row({ "data-key": `${namespace}/${name}` }, state, named(qualified(namespace, name), "Control plane"), why),
      ),
    ...others.items.map(({ kind, namespace, name, message, state }) => {
      const title = qualified(namespace, name);
      const link = state && h("a", { href: href("releases", { search: name }) }, title);
      const look = state ?? (kind === "Cluster" ? "Degraded" : "Blocked");
      return row({ "data-key": `${kind}/${namespace}/${name}` }, look, named(link || title, kind), message);
    }),
    ...problems.map((it) => row(key(it), it.state, workloadLink(it), lines(it.note))),
  ];
  const more = (counts.attention ?? 0) > problems.length;
  const all =
    more &&
    h("a", { href: href("workloads", { show: "attention" }) }, `All ${counted(counts.attention ?? 0, "workload")}`);
  const unlisted = others.total - others.items.length;
  const rest = unlisted > 0 && h("span", ` navarch status lists ${counted(unlisted, "more problem")}`);
  return rows.length > 0 && section("Needs attention", [all, rest], h("table.problems.stacked", h("tbody", rows)));
}

/**
 * @param {string | undefined} namespace
 * @param {string} name
 */
function qualified(namespace, name) {
  return h("span", namespace && h("span.quiet", `${namespace}/`), name);
}

/** @param {Member[]} clusters */
function members(clusters) {
  if (clusters.length === 0) {
    const command = h("code", "navarch join NAME --cluster-kubeconfig FILE");
    return blank("No cluster has joined", ["Add one with ", command, ". It appears here at once."]);
  }
  const columns = ["State", "Cluster", "Version", "#Nodes", ...Object.values(RESOURCES), "#Workloads", "Taints"];
  return table(columns, clusters.map(member), "table.stacked");
}

/** @param {Member} cluster */
function member(cluster) {
  const { name, ready, nodes, readyNodes, capacity } = cluster;
  const state = cluster.leaving ? "Leaving" : readyNodes < nodes ? "Degraded" : "Ready";
  const labels = Object.entries(cluster.labels).map(([label, value]) => `${label}=${value}`);
  const where = [cluster.region, cluster.provider, cluster.syncMode === "Pull" && "pull"].filter(Boolean).join(" · ");
  const link = h("a", { href: href("workloads", { cluster: name }), title: labels.join("\n") }, name);
  return h(
    ready ? "tr.member" : "tr.member.down",
    { "data-key": name },
    h("td.state", { title: cluster.why }, mark(ready ? state : "NotReady")),
    h("th", { scope: "row" }, h("span.named", link, h("span.kind", where))),
    h("td.reported", cluster.kubernetesVersion || "–"),
    h("td.number.reported", { "data-label": "Nodes" }, nodes > 0 ? `${readyNodes}/${nodes}` : "–"),
    Object.entries(RESOURCES).map(([resource, label]) =>
      h("td.reported", { "data-label": label }, gauge(resource, capacity[resource])),
    ),
    h("td.number", { "data-label": "Workloads" }, number(cluster.workloads)),
    h("td.taints", cluster.taints.map(taint)),
  );
}

/** @param {string} text */
function taint(text) {
  return h("span.tag", { title: text }, text.replace(/^(cluster\.karmada|navarch)\.io\//, ""));
}

/** @param {Tenant[]} all */
function tenants(all) {
  const rows = all.map((it) =>
    h(
      "tr",
      { "data-key": `${it.namespace}/${it.name}` },
      h("td.state", mark(it.state)),
      h("th", { scope: "row" }, h("span.named", qualified(it.namespace, it.name))),
      h("td", it.version),
      h("td.number", fraction(it)),
      h("td", it.endpoint || "–"),
      h("td", it.dataStore || "–"),
      h("td", it.joinedAs ? h("a", { href: href("workloads", { cluster: it.joinedAs }) }, it.joinedAs) : "–"),
      h("td.why", it.why),
    ),
  );
  return table(["State", "Control plane", "Version", "#Pods", "Endpoint", "DataStore", "Joined as", "Waits for"], rows);
}
