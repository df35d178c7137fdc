// Light or dark follows the system until the user chooses.

const KEY = "navarch-theme";

export function restoreTheme() {
  const chosen = attempt(() => localStorage.getItem(KEY));
  if (chosen) document.documentElement.dataset.theme = chosen;
}

export function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const chosen = isDark ? "light" : "dark";
  dataset.theme = chosen;
  attempt(() => localStorage.setItem(KEY, chosen));
}

/**
 * A browser that blocks storage throws, and the choice then lasts until a reload.
 * @template T
 * @param {() => T} use
 */
function attempt(use) {
  try {
    return use();
  } catch {
    return undefined;
  }
}
