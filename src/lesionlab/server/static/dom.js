// File names, class names and cell values are untrusted text: insert them only as text nodes.

export const getElement = (id) => document.getElementById(id);

/** Create a `tag` element with `properties` and `children`, which are elements or strings. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Set the text of `element` only if it differs, so that a live region is not announced again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Set the value of an input or a select `control`. A spreadsheet can have a value that is not an option. */
export function setValue(control, value) {
  if (control.options && ![...control.options].some((option) => option.value === value)) control.add(new Option(value, value));
  if (control.value !== value) control.value = value;
}

export function formatPercent(probability) {
  if (probability < 0.001) return "< 0.1%";
  return probability > 0.999 ? "> 99.9%" : `${(100 * probability).toFixed(1)}%`;
}

export function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
