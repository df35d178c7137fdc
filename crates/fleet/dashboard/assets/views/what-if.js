// What would move if a cluster were lost, and what would not.

import { h } from "../dom.js";
import { counted, duration, number } from "../format.js";
import {
  blank,
  gauge,
  heading,
  key,
  notices,
  pager,
  RESOURCES,
  section,
  select,
  table,
  tags,
  workloadLink,
} from "../parts.js";
import { href, hrefWith, param } from "../route.js";
import { icon, mark, sign } from "../state.js";

/** @import { Fate, Loss, Prospect, Receiver, WhatIf } from "../api.d.ts" */
/** @import { Child } from "../dom.js" */

/** @type {[Prospect, string][]} */
const PROSPECTS = [
  ["DoesNotFit", "No other cluster can take it"],
  ["Stays", "A toleration or a setting holds it"],
  ["Shrinks", "It goes on in its other clusters"],
  ["Moves", "Other clusters take over"],
];

/** @param {WhatIf} data */
export function whatIf({ notices: missing, clusters, answer }) {
  const chosen = param("cluster");
  const isPartial = missing.length > 0;
  const isDown = clusters.some((it) => it.name === chosen && !it.ready);
  const title = isDown ? `${chosen} is already down` : `What if ${chosen} were lost?`;
  const picker = select(
    "cluster",
    "Choose a cluster",
    clusters.map((it) => it.name),
  );
  return [
    heading(
      chosen ? title : "What if a cluster were lost?",
      answer
        ? verdict(answer, isPartial, isDown)
        : "The scheduler and the failover logic run on the fleet as it is now. Nothing is changed.",
      clusters.length > 0 && picker,
    ),
    notices(missing),
    isDown && alreadyDown(),
    answer ? loss(answer, chosen, isPartial, isDown) : choices(clusters, chosen, isPartial),
  ];
}

function alreadyDown() {
  const fleet = h("a", { href: href("fleet") }, "Fleet");
  return warning("This is only what is still placed there", fleet, " shows how the rest has fared.");
}

/**
 * @param {WhatIf["clusters"]} clusters
 * @param {string} unknown A name that was asked for in vain.
 * @param {boolean} isExplained
 */
function choices(clusters, unknown, isExplained) {
  if (clusters.length === 0)
    return !isExplained && h("section.card", blank("No cluster has joined", "There is nothing to lose yet."));
  const links = clusters.map(({ name, ready, workloads }) =>
    h(
      "a.tile",
      { href: hrefWith({ cluster: name }), "data-key": name },
      h("strong", sign(ready ? "Ready" : "NotReady"), name),
      h("span.quiet", counted(workloads, "workload")),
    ),
  );
  const gone = unknown ? notices([{ title: "No such cluster", detail: `${unknown} is not in the fleet.` }]) : [];
  return [...gone, h("nav.choices", { "aria-label": "Clusters" }, links)];
}

/**
 * @param {Loss} answer
 * @param {boolean} isPartial Whether some workloads may be out of sight.
 * @param {boolean} isDown
 */
function verdict({ automatic, counts, outages }, isPartial, isDown) {
  const { DoesNotFit = 0, Stays = 0, Shrinks = 0, Moves = 0 } = counts;
  if (DoesNotFit + Stays + Shrinks + Moves === 0) {
    return isPartial ? "Nothing that you can see is placed there." : "No policy places anything there.";
  }
  const outcome = `${counted(Moves, "workload")} would move, and ${number(DoesNotFit + Stays)} could not.`;
  const now = outages === 1 ? "runs" : "run";
  return [
    automatic ? outcome : `With eviction, ${outcome}`,
    outages > 0 && h("strong.bad", `${counted(outages, "workload")} ${isDown ? now : "would run"} nowhere.`),
  ];
}

/**
 * @param {Loss} answer
 * @param {string} cluster
 * @param {boolean} isPartial
 * @param {boolean} isDown
 */
function loss(answer, cluster, isPartial, isDown) {
  const { counts, rows, receivers, followers } = answer;
  if (Object.keys(counts).length === 0) return !isPartial && h("section.card", blank("Nothing would have to move"));
  const down = new Set(receivers.filter((it) => it.down).map((it) => it.name));
  const tiles = PROSPECTS.map(([prospect, meaning]) => {
    const isShown = param("show") === prospect;
    const link = { href: hrefWith({ show: isShown ? "" : prospect }), "aria-current": isShown && "true" };
    const count = counts[prospect] ?? 0;
    return h(
      count ? "a.tile" : "a.tile.nought",
      link,
      mark(prospect),
      h("span.big", number(count)),
      h("span.quiet", meaning),
    );
  });
  const fates =
    rows.total > 0
      ? table(
          ["Outcome", "Workload", "#Replicas", "Then"],
          rows.items.map((it) => fate(it, down)),
          "table.stacked",
        )
      : blank("None");
  const remarks = [
    counts.DoesNotFit && counts.Moves && "Where room is short, others than these may get the last of it",
    followers > 0 && `Dependencies follow their workloads: ${number(followers)} more`,
  ];
  const gains = ["Cluster", "#Workloads", "#Replicas", ...Object.values(RESOURCES)];
  return [
    !(isDown && answer.automatic) && premise(answer, cluster),
    ...hazards(receivers),
    h("nav.tiles", { "aria-label": "Outcome" }, tiles),
    section(`Workloads in ${cluster}`, remarks.filter(Boolean).join(" · "), fates, pager(rows)),
    receivers.length > 0 &&
      section("Clusters that take over", "Requests before and after", table(gains, receivers.map(receiver))),
  ];
}

/**
 * @param {Loss} answer
 * @param {string} cluster
 */
function premise({ automatic, forbidden, taints }, cluster) {
  const unseen = forbidden ? "you may not list them" : "they cannot be read at present";
  const taint = h("code", taints.join(", "));
  if (automatic)
    return h("p.notice", icon("info"), h("span", `A ClusterTaintPolicy would give ${cluster} the taint `, taint, "."));
  const [title, why] =
    automatic === false
      ? ["Nothing would move by itself", `No ClusterTaintPolicy evicts from ${cluster} when it is down.`]
      : ["Perhaps nothing would move by itself", `That takes a ClusterTaintPolicy, and ${unseen}.`];
  return warning(title, why, " Below is what happens once it has the taint ", taint, ".");
}

/**
 * The scheduler makes these moves, and the replicas would not run.
 * @param {Receiver[]} receivers
 */
function hazards(receivers) {
  /** @param {Receiver} receiver */
  const isOverfull = ({ capacity, added }) =>
    Object.entries(capacity).some(([resource, { used, total }]) => used + (added[resource] ?? 0) > total);
  /** @type {(chosen: Receiver[], title: string, detail: string) => Element | false} */
  const hazard = (chosen, title, detail) =>
    chosen.length > 0 && warning(`${chosen.map((it) => it.name).join(", ")} ${title}`, detail);
  return [
    hazard(
      receivers.filter(isOverfull),
      "would be over capacity",
      "Fixed weights and whole copies take no account of room, so some pods would not start.",
    ),
    hazard(
      receivers.filter((it) => it.down),
      "would get more while down",
      "A workload that is not evicted from a cluster still divides its replicas over it.",
    ),
  ];
}

/**
 * @param {string} title
 * @param {Child[]} detail
 */
function warning(title, ...detail) {
  return h("p.notice.warn", icon("warning"), h("span", h("strong", `${title}. `), ...detail));
}

/**
 * @param {Fate} fate
 * @param {Set<string>} down
 */
function fate(fate, down) {
  const { prospect, replicas, elsewhere, afterSeconds, to, why, outage } = fate;
  const targets = to.map((it) =>
    h("span.tag", down.has(it.name) && sign("NotReady"), it.name, it.replicas ? h("strong", `+${it.replicas}`) : ""),
  );
  const delay =
    afterSeconds > 0 && prospect !== "Stays" && `after ${duration(afterSeconds)}, which its policy tolerates`;
  const rest = elsewhere > 0 ? `goes on in ${counted(elsewhere, "other cluster")}` : "";
  const words = [why.replace(/\.$/, ""), prospect !== "Moves" && rest, delay].filter(Boolean).join(" · ");
  return h(
    "tr",
    key(fate),
    h("td.state", mark(prospect)),
    h("th", { scope: "row" }, workloadLink(fate)),
    h("td.number", replicas === null ? "–" : number(replicas)),
    h(
      "td.why",
      h(
        "div.then",
        targets.length > 0 && tags(targets, 6),
        h("span", outage && h("strong.bad", "Runs nowhere: "), words),
      ),
    ),
  );
}

/** @param {Receiver} receiver */
function receiver({ name, down, objects, replicas, capacity, added }) {
  return h(
    "tr",
    { "data-key": name },
    h("th", { scope: "row" }, h("span.named", h("span", name), down && mark("NotReady"))),
    h("td.number", number(objects)),
    h("td.number", `+${number(replicas)}`),
    Object.keys(RESOURCES).map((resource) => h("td", gauge(resource, capacity[resource], added[resource] ?? 0))),
  );
}
