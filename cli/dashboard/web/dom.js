// Building elements, and bringing the page up to date in place. Text only ever becomes text nodes.

/** @typedef {Node | string | number} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * @param {string} space
 * @returns {(tag: string, attributes?: Attributes, children?: Child | Child[]) => Element}
 */
const builder =
  (space) =>
  (tag, attributes = {}, children = []) => {
    const element = document.createElementNS(space, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
    for (const child of [children].flat()) element.append(child instanceof Node ? child : String(child));
    return element;
  };

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

/**
 * Changes only what differs, so that focus, selection and scrolling survive.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const present = [...parent.childNodes];
  for (const [place, node] of wanted.entries()) {
    const old = present[place];
    if (!old) parent.append(node);
    else if (old instanceof Element && node instanceof Element && old.tagName === node.tagName) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      update(old, [...node.childNodes]);
      // Once the user has chosen, a menu no longer follows its options' attributes.
      const selected = old instanceof HTMLSelectElement && old.querySelector("[selected]");
      if (selected instanceof HTMLOptionElement && !selected.selected) selected.selected = true;
    } else if (!old.isEqualNode(node)) old.replaceWith(node);
  }
  for (const extra of present.slice(wanted.length)) extra.remove();
}

/**
 * @param {string[]} headings
 * @param {(Child | Child[])[][]} rows
 * @returns {Element}
 */
export function table(headings, rows) {
  const head = html(
    "tr",
    {},
    headings.map((heading) => html("th", { scope: "col" }, heading)),
  );
  const body = rows.map((cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html("td", {}, cell)),
    ),
  );
  return html("table", {}, [html("thead", {}, head), html("tbody", {}, body)]);
}

/** @type {(id: string) => HTMLElement} */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(action: string, text: string, more?: Attributes) => Element} */
export const button = (action, text, more = {}) =>
  html("button", { type: "button", "data-action": action, ...more }, text);

/** @type {(what: string) => Element[]} */
export const forbidden = (what) => [
  html("section", {}, `You may not see the ${what}. The grid's operator can give you a role.`),
];

/** @type {(state: string) => Element} */
export const badge = (state) => html("span", { class: state }, state);

/** @type {(text: string) => Element} */
export const aside = (text) => html("p", { class: "faint" }, text);

/** @type {(labels: Record<string, string>) => string} */
export const labelText = (labels) =>
  Object.entries(labels)
    .map((label) => label.join("="))
    .join(", ");

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {(amount: number) => string} */
export const brief = (amount) => compact.format(amount);

/** @type {(amount: number) => string} */
export function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(amount, 1)) / 3));
  return `${Number((amount / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @type {(seconds: number) => string} */
export function age(seconds) {
  const [amount, unit] =
    seconds < 120 ? [seconds, "s"] : seconds < 7200 ? [seconds / 60, "min"] : [seconds / 3600, "h"];
  return `${Math.round(amount)} ${unit}`;
}
