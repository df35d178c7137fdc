// The pieces that several views are made of.

import { h } from "./dom.js";
import { amount, number } from "./format.js";
import { hrefWith, param, workloadHref } from "./route.js";
import { icon, look, sign } from "./state.js";

/** @import { Capacity, Cell, Count, Name, Notice, Page } from "./api.d.ts" */
/** @import { Child } from "./dom.js" */

/** From this share of a resource, its bar is a warning. */
const TIGHT = 0.9;

export const RESOURCES = { cpu: "CPU", memory: "Memory", pods: "Pods" };

/**
 * @param {Child} title
 * @param {Child} summary
 * @param {Child[]} aside
 */
export function heading(title, summary, ...aside) {
  return h("div.heading", h("div.titles", h("h1", title), h("p.summary", summary)), ...aside);
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} content
 */
export function section(title, aside, ...content) {
  return h("section.card", { "data-key": title }, h("header", h("h2", title), h("span.quiet", aside)), ...content);
}

/** @param {Notice[]} all */
export function notices(all) {
  return all.map(({ title, detail }) =>
    h("p.notice", { "data-title": title }, icon("info"), h("span", h("strong", `${title}. `), detail)),
  );
}

/**
 * Stands where there is nothing to show, and says why.
 * @param {string} title
 * @param {Child[]} advice
 */
export function blank(title, ...advice) {
  return h(
    "div.blank",
    h("strong", title),
    advice.map((line) => h("p", line)),
  );
}

/** Stands where a hub has clusters and no workloads. */
export function firstWorkload() {
  return blank("Nothing is propagated yet", "Apply an object and a PropagationPolicy that selects it.", [
    "If one should be here, ",
    h("code", "navarch explain KIND/NAME"),
    " says why it is not.",
  ]);
}

/**
 * A note has a line for each fault.
 * @param {string} note
 */
export function lines(note) {
  return note ? note.split("\n").map((line) => h("span.line", line)) : [];
}

/**
 * @param {string[]} columns A heading that starts with `#` is that of numbers.
 * @param {Element[]} rows
 * @param {string} [selector]
 */
export function table(columns, rows, selector = "table") {
  const cells = columns.map((it) => h(it[0] === "#" ? "th.number" : "th", { scope: "col" }, it.replace(/^#/, "")));
  return h("div.scroller", h(selector, h("thead", h("tr", cells)), h("tbody", rows)));
}

/** @param {Name} workload */
export function key({ group, kind, namespace, name }) {
  return { "data-key": `${group}/${kind}/${namespace}/${name}` };
}

/**
 * @param {Name} workload
 * @param {string} [namespace] The one to show, which is none where it goes without saying.
 */
export function workloadLink(workload, namespace = workload.namespace) {
  const { kind, name } = workload;
  const link = h("a", { href: workloadHref(workload) }, namespace && h("span.quiet", `${namespace}/`), name);
  return h("span.named", { title: `${kind} ${link.textContent}` }, link, h("span.kind", kind));
}

/**
 * Ready of desired replicas, or nothing for an object that has none.
 * @param {Count} count
 */
export function fraction({ ready, desired }) {
  return desired === null ? "" : `${ready === null ? "–" : number(ready)}/${number(desired)}`;
}

/**
 * One copy, in a grid.
 * @param {string} cluster
 * @param {Cell} cell
 */
export function chip(cluster, cell) {
  const { label, tone } = look(cell.state);
  const title = [`${cluster}: ${label}`, cell.message, cell.cause].filter(Boolean).join("\n");
  const text = fraction(cell);
  return h(`span.chip.${tone}`, { title }, (tone !== "good" || !text) && sign(cell.state), text);
}

/**
 * How much of a resource is requested.
 * @param {string} resource
 * @param {Capacity | undefined} capacity
 * @param {number} [added] What would come on top.
 */
export function gauge(resource, capacity, added) {
  if (!capacity) return h("span.quiet", "–");
  const { used, total } = capacity;
  const [before, after] = [used / total, (used + (added ?? 0)) / total];
  /** @type {(name: string, share: number) => Element} */
  const part = (name, share) => h(`rect.${name}`, { width: `${100 * Math.min(share, 1)}%`, height: "100%" });
  /** @type {(share: number) => string} */
  const percent = (share) => `${Math.round(100 * share)}%`;
  return h(
    after >= TIGHT ? "span.gauge.tight" : "span.gauge",
    { title: `${amount(resource, used + (added ?? 0))} requested, of ${amount(resource, total)}` },
    h("svg", { "aria-hidden": "true" }, part("added", after), part("used", before)),
    h("span", added !== undefined && h("span.quiet", `${percent(before)} → `), percent(after)),
  );
}

/** @param {string} placeholder */
export function search(placeholder) {
  const text = { type: "search", name: "search", placeholder, "aria-label": placeholder, value: param("search") };
  const input = h("input", { ...text, autocomplete: "off", spellcheck: "false", maxlength: 200 });
  return h("label.search", icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

/**
 * Chooses the value of a parameter.
 * @param {string} name
 * @param {string} none What no choice is called.
 * @param {string[]} values
 */
export function select(name, none, values) {
  const chosen = param(name);
  const options = [...new Set(["", ...values, chosen])].map((value) =>
    h("option", { value, selected: value === chosen, "data-key": value }, value || none),
  );
  return h("select", { name, "aria-label": name, "data-key": name }, options);
}

/** @param {Page<unknown>} page */
export function pager({ number: at, size, total, items }) {
  const first = (at - 1) * size;
  /** @type {(label: string, page: number, exists: boolean) => Element} */
  const step = (label, page, exists) =>
    h("a.button", { href: hrefWith({ page: exists ? page : at }), "aria-disabled": !exists && "true" }, label);
  return (
    total > size &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      h("span.quiet", `${number(first + 1)}–${number(first + items.length)} of ${number(total)}`),
      step("Previous", at - 1, at > 1),
      step("Next", at + 1, first + size < total),
    )
  );
}

/**
 * A few names, and the rest on request.
 * @param {Element[]} all
 * @param {number} [shown]
 */
export function tags(all, shown = 8) {
  const more = all.length > shown && h("details", h("summary", `${all.length - shown} more`), all.slice(shown));
  return h("div.tags", all.slice(0, shown), more);
}
