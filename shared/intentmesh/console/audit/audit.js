// The Audit view: who changed what, and when.

import { h } from "../common/dom.js";
import { count } from "../common/format.js";
import { pagedList } from "../common/pages.js";
import { remember } from "../common/place.js";
import { chip, empty, field, heading, named, table, time } from "../common/widgets.js";

const FILTERS = [["actor", "Who"], ["action", "Action"], ["target", "Target"]];
const LINES = 4;

function changes(at, { changes = [], more = 0, warnings = [], version, count: _, ...rest }) {
  const lines = [...changes, ...Object.entries(rest).map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`)];
  const list = (some) => some.map((text) => h("p", null, h("code.bare", null, text)));
  const hidden = lines.slice(LINES);
  return [
    list(lines.slice(0, LINES)),
    warnings.map((warning) => h("p.reason.warn", null, warning)),
    hidden.length > 0 && h("details", { "data-key": `changes:${at}` }, h("summary", null, `${count(hidden.length + more)} more`), list(hidden), more > 0 && h("p.quiet", null, `and ${count(more)} not kept`)),
  ];
}

const COLUMNS = [
  ["Time", "quiet.top", (entry) => time(entry.at)],
  ["Who", "top.wide", (entry) => named(entry.actor)],
  ["Action", "top", (entry) => chip(entry.action)],
  ["Target", "top.wide", (entry) => named(entry.target)],
  ["Change", "text.wide.whole", (entry) => changes(entry.at, entry.detail)],
];

export default function auditView({ params, signal }) {
  const inputs = FILTERS.map(([name]) => h("input", { type: "search", value: params[name], placeholder: "Any", "data-search": true }));
  const typed = () => Object.fromEntries(FILTERS.map(([name], at) => [name, inputs[at].value.trim()]));
  let filters = typed();
  const nothing = () => Object.values(filters).some(Boolean)
    ? empty("No entry matches", "Filters take whole names, such as `peer.change`.")
    : empty("No changes yet", "Every apply, drain, change of trust and settlement is recorded here.");
  const list = pagedList({
    path: "v1/audit", field: "entries", query: () => filters, signal,
    render: (entries) => (entries.length ? table(COLUMNS, entries) : nothing()),
  });

  function submit(event) {
    event.preventDefault();
    remember((filters = typed()));
    list.reload();
  }

  return [
    heading("Audit", "Who changed what?"),
    h("form.fields.filters", { onsubmit: submit }, FILTERS.map(([, label], at) => field(label, inputs[at])), h("button.button", null, "Filter")),
    list.element,
  ];
}
