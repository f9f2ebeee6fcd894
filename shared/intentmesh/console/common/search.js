// The controls that narrow a view: a search box, and a choice among a few.

import { h } from "./dom.js";
import { count } from "./format.js";
import { remember } from "./place.js";
import { more } from "./widgets.js";

const PAUSE_MS = 200;
const PAGE = 50;
const MOST = 1000; // that the mesh lists at once

/**
 * A search that the mesh runs. `query` holds the `filters` and a `limit`. `narrow(changes)` and the
 * button in `footer(shown, total)` change it, and call `reload`.
 */
export function searchState(filters, reload) {
  const query = { ...filters, limit: PAGE };
  function change(changes) {
    Object.assign(query, changes);
    reload();
  }
  return {
    query,
    narrow(changes) {
      remember(changes);
      change({ ...changes, limit: PAGE });
    },
    footer: (shown, total) => shown < MOST
      ? more(shown, total, () => change({ limit: Math.min(MOST, shown + 2 * PAGE) }))
      : shown < total && h("footer", null, `${count(shown)} of ${count(total)}. Search to find the others.`),
  };
}

/** Calls `onsearch(text)` once the typing pauses. */
export function searchBox(label, value, signal, onsearch) {
  let timer;
  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || onsearch(target.value), PAUSE_MS);
  }
  return h("input.search", { type: "search", value, maxlength: 500, placeholder: label, "aria-label": label, "data-search": true, oninput });
}

/** A choice among `options`, kept in the address as `param`. Its `value` starts as the one that `params` names. */
export function segmented({ label, options, param, params, usual, onchange }) {
  const choice = { value: options.some(([name]) => name === params[param]) ? params[param] : usual };
  const buttons = options.map(([name, text]) =>
    h("button", { type: "button", "aria-pressed": String(name === choice.value), onclick: (event) => choose(name, event.currentTarget) }, text));
  function choose(name, pressed) {
    for (const one of buttons) one.ariaPressed = String(one === pressed);
    remember({ [param]: (choice.value = name) });
    onchange();
  }
  choice.element = h("div.segmented", { role: "group", "aria-label": label }, buttons);
  return choice;
}
