// Builds elements, and brings a live tree in line with a new one. A string only ever becomes text.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const SVG = new Set(["svg", "path", "rect"]);

/**
 * @param {string} selector A tag with its classes, such as `td.number.quiet`.
 * @param {Attributes | Child} [first] Attributes, or the first child.
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(selector, first, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length > 0) element.setAttribute("class", classes.join(" "));
  if (typeof first !== "object" || first === null || first instanceof Node || Array.isArray(first)) {
    children.unshift(first);
  } else {
    for (const [name, value] of Object.entries(first)) {
      if (isShown(value)) element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Gives `parent` these children. Elements that are there already are kept, and with them the focus, the scroll position,
 * a selection and what has been typed. `data-key` tells which of a list's elements are the same.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, nodes(children));
  // An element that changes places loses the focus.
  if (focused instanceof HTMLElement && focused.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {unknown} value */
function isShown(value) {
  return value !== false && value !== null && value !== undefined;
}

/** @param {Child[]} children */
function nodes(children) {
  const leaves = children.flat(2).filter((leaf) => isShown(leaf) && leaf !== "");
  return leaves.map((leaf) => (leaf instanceof Node ? leaf : document.createTextNode(String(leaf))));
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key") ?? node.classList[0]}` : "";
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const alike = spare.get(identity(node));
    if (alike) alike.push(node);
    else spare.set(identity(node), [node]);
  }
  const chosen = wanted.map((node) => patch(spare.get(identity(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of chosen) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Node | undefined} live
 * @param {Node} wanted
 */
function patch(live, wanted) {
  if (!(live instanceof Element && wanted instanceof Element)) {
    if (live && live.nodeValue !== wanted.nodeValue) live.nodeValue = wanted.nodeValue;
    return live ?? wanted;
  }
  if (live instanceof HTMLTableRowElement && live.isEqualNode(wanted)) return live;
  // Whether a <details> is open is the user's choice.
  const names = new Set([...live.getAttributeNames(), ...wanted.getAttributeNames()].filter((it) => it !== "open"));
  for (const name of names) {
    const value = wanted.getAttribute(name);
    if (value === null) live.removeAttribute(name);
    else if (value !== live.getAttribute(name)) live.setAttribute(name, value);
  }
  const value = wanted instanceof HTMLInputElement || wanted instanceof HTMLSelectElement ? wanted.value : "";
  patchChildren(live, [...wanted.childNodes]);
  if ((live instanceof HTMLInputElement || live instanceof HTMLSelectElement) && live.value !== value) {
    live.value = value;
  }
  return live;
}
