// Numbers, times and phrases as people read them.

const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** @param {number} value */
export function number(value) {
  return NUMBERS.format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/**
 * In seconds.
 * @param {string} time
 */
export function age(time) {
  return Math.max(0, (Date.now() - Date.parse(time)) / 1000);
}

/** @param {string} time */
export function ago(time) {
  const seconds = age(time);
  if (seconds < 60) return "just now";
  return `${seconds < 120 ? "1 min" : duration(seconds)} ago`;
}

/**
 * @param {string} resource
 * @param {number} value In cores, bytes or pods.
 */
export function amount(resource, value) {
  if (resource === "memory") return `${number(value / 2 ** 30)} GiB`;
  return counted(value, resource === "cpu" ? "core" : "pod");
}

/**
 * The server's messages are phrases, as Kubernetes' are.
 * @param {string} phrase
 */
export function sentence(phrase) {
  const isField = /^[a-z]+[A-Z]/.test(phrase);
  const start = isField ? phrase.charAt(0) : phrase.charAt(0).toUpperCase();
  return `${start}${phrase.slice(1)}${phrase.endsWith(".") ? "" : "."}`;
}
