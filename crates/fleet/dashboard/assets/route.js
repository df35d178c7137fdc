// The address after the `#` holds all that decides what is shown: the view, and its filters.

/** @import { Name } from "./api.d.ts" */
/** @typedef {Record<string, string | number | undefined>} Changes */

export function current() {
  const [path = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const params = new URLSearchParams(query.join("?"));
  if (!/^\d{1,9}$/.test(params.get("page") ?? "")) params.delete("page");
  return { view: path || "fleet", params };
}

/** @param {string} name */
export function param(name) {
  return current().params.get(name) ?? "";
}

/**
 * @param {string} view
 * @param {Changes} [params] Empty ones are left out.
 */
export function href(view, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value);
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return `#/${view}${query && `?${query}`}`;
}

/**
 * The present view with other parameters, on its first page unless they name one.
 * @param {Changes} changes
 */
export function hrefWith(changes) {
  const { view, params } = current();
  return href(view, { ...Object.fromEntries(params), page: undefined, ...changes });
}

/** @param {Name} workload */
export function workloadHref({ group, kind, namespace, name }) {
  return href("workload", { kind, group, namespace, name });
}
