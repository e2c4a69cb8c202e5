// DOM utilities. Strings enter the page only as text nodes.

export const getElement = (id) => document.getElementById(id);
export const isVisible = (node) => !document.hidden && node.checkVisibility();
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A property name with a hyphen sets an attribute. Nullish and false children are omitted. */
export function createElement(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.includes("-") || name === "list") node.setAttribute(name, value);
    else node[name] = value;
  }
  for (const child of children.flat()) {
    if ((child ?? false) !== false) node.append(child);
  }
  return node;
}

export const createMuted = (...children) => createElement("p", { className: "muted" }, ...children);

/** Returns a class or task name that wraps after its separators, and not inside a word. */
export function createName(name, className = "") {
  const parts = String(name).split(/(?<=[_/.:])/);
  return createElement(
    "bdi",
    { className },
    parts.flatMap((x) => [x, createElement("wbr")]),
  );
}

/** Returns the children of a <dl>. */
export const createDefinitions = (pairs) =>
  pairs.map(([name, value]) =>
    createElement(
      "div",
      {},
      createElement("dt", {}, createName(name)),
      createElement("dd", { dir: "auto" }, value),
    ),
  );

/** Returns the parts of a message from the server, in which backticks enclose commands. */
export const createMessage = (text) =>
  text.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));

/** Skips unchanged text, so that a selection survives and screen readers do not repeat it. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Unlike `disabled`, this keeps the keyboard's focus on the button. */
export function setEnabled(button, isEnabled) {
  button.ariaDisabled = isEnabled ? null : "true";
}

/** Like `replaceChildren`, but keeps equal nodes, with their selection, focus and open state. */
export function patchChildren(parent, children) {
  const nodes = [...createElement("div", {}, children).childNodes];
  nodes.forEach((node, index) => {
    const current = parent.childNodes[index];
    if (current?.tagName === "DETAILS") node.open = current.open;
    if (!current) parent.append(node);
    else if (!current.cloneNode().isEqualNode(node.cloneNode())) current.replaceWith(node);
    else if (!current.isEqualNode(node)) patchChildren(current, [...node.childNodes]);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

/** Returns a function that calls `action` once calls have paused for `delayMs`. */
export function debounce(action, delayMs = 200) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, delayMs);
  };
}
