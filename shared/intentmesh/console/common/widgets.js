// The small parts that every view is made of.

import { h } from "./dom.js";
import { NONE, count, moment, words } from "./format.js";
import { link } from "./place.js";

const TONES = {
  confirm: "warn",
  ok: "good",
  accepted: "info",
  in_progress: "info",
  running: "info",
  cancelled: "plain",
  unknown: "warn",
  rejected: "plain",
  invalid: "plain",
  conflict: "plain",
  busy: "plain",
};

export const toneOf = (status) => TONES[status] ?? "bad";

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, null, text);

export const statusName = (status) => (status === "ok" ? "OK" : words(status));

export const statusBadge = (status) => badge(statusName(status), toneOf(status));

const EFFECT_TONES = { read: "plain", write: "info", destructive: "warn" };

export const effectBadge = (effect) => badge(words(effect), EFFECT_TONES[effect]);

export const chip = (text) => h("span.chip", { title: text }, text);

export const time = (at) => h("time", { datetime: at, title: at }, moment(at));

const TAIL = 10;

/** An id that loses its middle if it does not fit, since ids often differ only at the end. */
function idElement(tag, id, attributes) {
  if (!id || id.length < 2 * TAIL) return h(`${tag}.name`, { title: id, ...attributes }, id ?? NONE);
  const letters = [...id];
  return h(`${tag}.name.long`, { title: id, "aria-label": tag !== "span" && id, ...attributes },
    h("span", null, letters.slice(0, -TAIL).join("")), h("span", null, letters.slice(-TAIL).join("")));
}

/** An id, cut to fit its cell and whole in its tooltip. With `href`, a link. */
export const named = (id, href) => idElement(href ? "a" : "span", id, { href });

/** The name in a row that opens the row's panel. */
export const opener = (name, onclick, id = name) => idElement("button", name, { type: "button", "data-key": `open:${id}`, onclick });

export const peerLink = (id) => named(id, link("peers", { open: id }));

export const skillLink = (id) => named(id, link("skills", { open: id }));

/** Text from the mesh, whose messages put commands and keys in backticks. */
export const prose = (text) =>
  text.split("`").map((part, at) => (at % 2 ? h("code", null, part) : part));

export const notice = (tone, ...content) =>
  h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : null }, content);

export const empty = (title, text, action) =>
  h("div.empty", null, h("h3", null, title), h("p", null, prose(text)), action);

export const heading = (title, question, ...controls) =>
  h("div.heading", null, h("div", null, h("h1", null, title), h("p", null, question)), controls);

export const card = (title, note, ...content) =>
  h("section.card", null, title && h("header", null, h("h2", null, title), note && h("p", null, note)), content);

export const bareCard = (...content) => card(null, null, content);

export const field = (label, control) => h("label.field", null, h("span", null, label), control);

/** The second half of a double click is dropped: another row's button may be there by then. */
export function button(label, press, look = "", attributes = {}) {
  const onclick = (event) => event.detail < 2 && press();
  return h(`button.button.${look}`, { type: "button", onclick, "data-key": label, ...attributes }, label);
}

export function select(options, chosen, attributes) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, options.map(option));
}

export function meter(share, label, tone = "info") {
  const bar = h(`span.${tone}`, { style: { width: `${Math.min(1, share) * 100}%` } });
  return h("span.meter", null, h("span.track", null, share > 0 && bar), h("span.figure", null, label));
}

/** `pairs` are [term, value]. Those without a value are left out. */
export const facts = (pairs) =>
  h("dl.facts", null, pairs.map(([term, value]) => value && [h("dt", null, term), h("dd", null, value)]));

/**
 * `columns` are [title, look, cell(row)]. With `open`, a click on a row calls it.
 *
 * The look is a list of classes. `number` aligns right. On a phone, `wide` and `widest` cells go
 * below the others, each with its title. A tablet hides `widest`, so it is only for what the row's
 * panel shows too.
 */
export function table(columns, rows, open) {
  const shown = columns.filter(Boolean);
  const onclick = (row) => (event) => {
    if (!event.target.closest("a, button") && getSelection().isCollapsed) open(row);
  };
  const head = shown.map(([title, look]) => h(`th.${look}`, { scope: "col" }, title));
  const labels = shown.map(([title]) => (title.matches?.(".unseen") ? null : (title.textContent ?? title)));
  const wraps = shown.some(([, look]) => look.includes("wide"));
  function data(look, label, content) {
    const element = h(`td.${look}`, { "data-label": label }, content);
    element.classList.toggle("blank", element.textContent === NONE);
    return element;
  }
  const line = (row) =>
    h(open ? "tr.opens" : "tr", { onclick: open && onclick(row) },
      shown.map(([, look, cell], at) => data(look, labels[at], cell(row))));
  return h(wraps ? "div.table.wraps" : "div.table", null,
    h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, rows.map(line))));
}

/** The foot of a list that shows only its first rows. */
export const more = (shown, total, onclick, key = "more") =>
  shown < total &&
  h("footer", null, `${count(shown)} of ${count(total)}`, button("Show more", onclick, "", { "data-key": key }));
