// How a state looks. Each has a shape and a word besides its colour.

import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5z";

const SHAPES = {
  check: `${RING}M5.4 8.2l1.8 1.8l3.4-3.8`,
  cross: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM6 6l4 4M10 6l-4 4",
  warning: "M8 2l6.5 11.5h-13zM8 6.6v3M8 11.5v.1",
  off: `${RING}M3.7 12.3l8.6-8.6`,
  clock: `${RING}M8 4.8V8l2.2 1.4`,
  pause: `${RING}M6.5 5.8v4.4M9.5 5.8v4.4`,
  move: `${RING}M5 8h5.6M8.5 5.6L10.9 8l-2.4 2.4`,
  minus: `${RING}M5.3 8h5.4`,
  ring: RING,
  dot: "M8 6.4a1.6 1.6 0 1 0 0 3.2a1.6 1.6 0 0 0 0-3.2zM8 7.5v1",
  info: `${RING}M8 7.5v3.3M8 5.2v.1`,
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9zM10.4 10.4l3.1 3.1",
  theme: `${RING}M8 2v12M9.5 2.5v11M11 3v10M12.5 4.5v7`,
};

/** @typedef {"good" | "bad" | "warn" | "busy" | "idle"} Tone */
/** @type {Record<string, [label: string, tone: Tone, shape: keyof typeof SHAPES]>} */
const STATES = {
  Live: ["Live", "good", "dot"],
  Offline: ["Offline", "bad", "off"],
  // Workloads, and their copies.
  Outage: ["Not known to run", "bad", "cross"],
  Unschedulable: ["Not scheduled", "bad", "cross"],
  Failed: ["Failed", "bad", "cross"],
  RolloutFailed: ["Rollout failed", "bad", "cross"],
  Unhealthy: ["Unhealthy", "warn", "warning"],
  Stuck: ["Stuck", "warn", "warning"],
  Diverged: ["Drift or hold", "warn", "warning"],
  ClusterNotReady: ["Cluster down", "bad", "off"],
  AwaitingApproval: ["Needs approval", "warn", "pause"],
  RollingOut: ["Rolling out", "busy", "move"],
  Moving: ["Moving", "busy", "move"],
  Updating: ["Updating", "busy", "move"],
  Pending: ["Pending", "busy", "clock"],
  Held: ["Held", "idle", "pause"],
  Applied: ["Applied", "good", "check"],
  Healthy: ["Healthy", "good", "check"],
  Missing: ["Not delivered", "warn", "warning"],
  // Clusters, and hosted control planes.
  Ready: ["Ready", "good", "check"],
  NotReady: ["Not ready", "bad", "off"],
  Leaving: ["Leaving", "idle", "minus"],
  Provisioning: ["Provisioning", "busy", "clock"],
  CertificateAuthorityRotating: ["Rotating its CA", "busy", "clock"],
  Upgrading: ["Upgrading", "busy", "move"],
  Migrating: ["Migrating", "busy", "move"],
  Sleeping: ["Sleeping", "idle", "pause"],
  WriteLimited: ["Writes limited", "warn", "warning"],
  Unknown: ["Unknown", "warn", "warning"],
  // Stages of a rollout.
  Waiting: ["Waiting", "idle", "ring"],
  Soaking: ["Soaking", "busy", "clock"],
  Blocked: ["Blocked", "warn", "pause"],
  Unreachable: ["Unreachable", "bad", "off"],
  Done: ["Done", "good", "check"],
  // After a loss.
  DoesNotFit: ["Does not fit", "bad", "cross"],
  Stays: ["Stays behind", "warn", "warning"],
  Shrinks: ["Not replaced", "idle", "minus"],
  Moves: ["Moves", "busy", "move"],
  // Services, and Events.
  NoEndpoints: ["No endpoints", "bad", "cross"],
  Degraded: ["Degraded", "warn", "warning"],
  Warning: ["Warning", "warn", "warning"],
  Normal: ["Normal", "idle", "info"],
};

/** @param {string} state */
export function look(state) {
  const [label, tone, shape] = STATES[state] ?? [state, "idle", "ring"];
  return { label, tone, shape };
}

/** @param {keyof typeof SHAPES} shape */
export function icon(shape) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: SHAPES[shape] }));
}

/**
 * The shape and the word.
 * @param {string} state
 */
export function mark(state) {
  const { label, tone, shape } = look(state);
  return h(`span.mark.${tone}`, icon(shape), h("span", label));
}

/**
 * The shape alone, with the word for screen readers.
 * @param {string} state
 */
export function sign(state) {
  const { label, tone, shape } = look(state);
  return h(`span.sign.${tone}`, { role: "img", "aria-label": label }, icon(shape));
}
