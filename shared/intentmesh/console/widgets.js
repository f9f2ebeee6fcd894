// The small parts that every view is made of.

import { fill, h } from "./dom.js";
import { NONE, count, moment, words } from "./format.js";
import { link } from "./place.js";

const TONES = {
  confirm: "warn",
  ok: "good",
  accepted: "info",
  in_progress: "info",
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

export const chip = (text) => h("span.chip", { title: text }, text);

export const time = (at) => h("time", { datetime: at, title: at }, moment(at));

/** An id, cut to fit its cell and whole in its tooltip. With `href`, a link. */
export const named = (id, href) => h(href ? "a.name" : "span.name", { href, title: id }, id ?? NONE);

export const peerLink = (id) => named(id, link("peers", { open: id }));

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
 * `columns` are [title, look, cell(row)]. The look is a list of classes: `number` aligns right, and
 * `wide` and `widest` hide the column on narrower screens. With `open`, a click on a row calls it.
 */
export function table(columns, rows, open) {
  const shown = columns.filter(Boolean);
  const onclick = (row) => (event) => {
    if (!event.target.closest("a, button") && getSelection().isCollapsed) open(row);
  };
  const head = shown.map(([title, look]) => h(`th.${look}`, { scope: "col" }, title));
  const line = (row) =>
    h(open ? "tr.opens" : "tr", { onclick: open && onclick(row) },
      shown.map(([, look, cell]) => h(`td.${look}`, null, cell(row))));
  return h("div.table", null,
    h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, rows.map(line))));
}

/** The foot of a list that shows only its first rows. */
export const more = (shown, total, onclick, key = "more") =>
  shown < total &&
  h("footer", null, `${count(shown)} of ${count(total)}`, button("Show more", onclick, "", { "data-key": key }));

/** A message that passes. As a popover it shows above an open dialog. */
export function toast(text, tone = "good") {
  document.querySelector(".toast")?.remove();
  const element = h(`div.toast.${tone}`, { popover: "manual", role: tone === "bad" ? "alert" : "status" });
  (document.querySelector("dialog[open]") ?? document.body).append(element);
  element.showPopover();
  fill(element, prose(text));
  setTimeout(() => element.remove(), tone === "bad" ? 12_000 : 4000);
}

let acting = false;

/** Make a change, say how it went, then call `after`. A click during a change is ignored. */
export async function act(change, success, after) {
  if (acting) return;
  acting = true;
  try {
    await change();
    toast(success);
  } catch (error) {
    toast(error.message, "bad");
  }
  await after().finally(() => (acting = false));
}
