// Builds the page from elements and text nodes. No string is ever parsed as HTML, and the browser enforces that.

// Control characters but tab and newline, and the marks that reorder text: the same as in the terminal.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;
const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit", "onkeydown"];

export function safe(value) {
  const spell = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(value).replaceAll("\r\n", "\n").replace(UNSAFE, spell);
}

const isAbsent = (value) => value === null || value === undefined || value === false;

function build(create, selector, attributes, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (!isAbsent(value)) element.setAttribute(name, value === true ? "" : safe(value));
  }
  if (classes.length) element.classList.add(...classes);
  for (const child of children.flat(Infinity)) {
    if (!isAbsent(child)) element.append(child instanceof Node ? child : safe(child));
  }
  return element;
}

/** `h("a.big", {href}, "text")`. Attributes have their own place, so that no value from the API can pose as them. */
export const h = (selector, attributes, ...children) =>
  build((tag) => document.createElement(tag), selector, attributes, children);

export const svg = (selector, attributes, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, attributes, children);

/** Give `parent` these children, changing only what differs. Focus, typing, scrolling and selection survive. */
export function update(parent, children) {
  const present = [...parent.childNodes];
  children.forEach((child, at) => (present[at] ? morph(present[at], child) : parent.append(child)));
  present.slice(children.length).forEach((child) => child.remove());
}

function morph(old, next) {
  if (old.nodeName !== next.nodeName || old.dataset?.key !== next.dataset?.key) return old.replaceWith(next);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || name === "disabled" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = next[name];
  update(old, [...next.childNodes]);
}
