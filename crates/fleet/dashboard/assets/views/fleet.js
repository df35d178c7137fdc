// Clusters and hosted control planes, under what needs a person.

import { h } from "../dom.js";
import { age, counted, duration, number } from "../format.js";
import { blank, fraction, gauge, heading, key, notices, RESOURCES, section, table, workloadLink } from "../parts.js";
import { href } from "../route.js";
import { mark } from "../state.js";

/** @import { Fleet, Member, Tenant } from "../api.d.ts" */
/** @import { Child } from "../dom.js" */

/** How many clusters, and how many control planes, the list of problems names. */
const DOWN_SHOWN = 4;

/** @param {Fleet} data */
export function fleet(data) {
  const down = data.clusters?.filter((it) => !it.ready) ?? [];
  return [
    heading("Fleet", verdict(data, down.length), figures(data, down.length)),
    notices(data.notices),
    problems(data, down),
    data.clusters &&
      section("Clusters", data.clusters.length > 0 && "Bars show what pods request", members(data.clusters)),
    data.tenants.length > 0 && section("Hosted control planes", "", tenants(data.tenants)),
  ];
}

/**
 * @param {Fleet} data
 * @param {number} down
 */
function verdict({ clusters, counts, policies, notices, tenants }, down) {
  const broken = tenants.filter((it) => it.state === "NotReady").length;
  const troubles = [
    down > 0 && `${counted(down, "cluster")} ${down === 1 ? "is" : "are"} down`,
    broken > 0 && `${counted(broken, "control plane")} ${broken === 1 ? "is" : "are"} not ready`,
    counts.attention &&
      `${counted(counts.attention, "workload")} ${counts.attention === 1 ? "needs" : "need"} attention`,
  ].filter(Boolean);
  if (troubles.length > 0) return `${new Intl.ListFormat("en").format(troubles.map(String))}.`;
  if (policies.length > 0) return "A policy needs attention.";
  if (clusters?.length === 0) return "This hub has no clusters yet.";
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
function problems({ problems, policies, counts, tenants }, down) {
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
    ...policies.map(({ kind, namespace, name, message }) => {
      const title = qualified(namespace, name);
      return row({ "data-key": `${kind}/${namespace}/${name}` }, "Blocked", named(title, kind), message);
    }),
    ...problems.map((it) => row(key(it), it.state, workloadLink(it), it.note)),
  ];
  const more = (counts.attention ?? 0) > problems.length;
  const all =
    more &&
    h("a", { href: href("workloads", { show: "attention" }) }, `All ${counted(counts.attention ?? 0, "workload")}`);
  return rows.length > 0 && section("Needs attention", all, h("table.problems", h("tbody", rows)));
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
  return table(columns, clusters.map(member));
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
    h("td.number.reported", nodes > 0 ? `${readyNodes}/${nodes}` : "–"),
    Object.keys(RESOURCES).map((resource) => h("td.reported", gauge(resource, capacity[resource]))),
    h("td.number", number(cluster.workloads)),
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
