// Elements are built here and nowhere else. A string only ever becomes a text node.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace an element's children. Nested arrays are flattened; null, false and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** `h("p.note", {title: "x"}, "text")` */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  return build(element, attributes, children);
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * As `fill`, and the focus goes back to the control that has the same `data-key`. If that has gone,
 * it goes to the name in the same row, or else to the element itself. An open `details` with a
 * `data-key` stays open.
 */
export function redraw(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  const find = (name) => element.querySelector(`[data-key="${CSS.escape(name)}"]`);
  const opened = [...element.querySelectorAll("details[open][data-key]")].map((one) => one.dataset.key);
  fill(element, children);
  for (const name of opened) find(name)?.setAttribute("open", "");
  if (!key) return;
  const target = find(key) ?? find(key.replace(/^[^:]*:/, "open:")) ?? element;
  if (target === element) element.tabIndex = -1;
  target.focus({ preventScroll: true });
}
