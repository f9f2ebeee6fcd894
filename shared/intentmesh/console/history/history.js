// The History view: recent and running delegations, with nested calls and later turns grouped.

import { get } from "../common/api.js";
import { drawer } from "../common/dialogs.js";
import { fill, h, redraw } from "../common/dom.js";
import { NONE, duration, plural, usd, words } from "../common/format.js";
import { live } from "../common/live.js";
import { pagedList } from "../common/pages.js";
import { link, visit } from "../common/place.js";
import { button, empty, heading, named, opener, table, time } from "../common/widgets.js";
import { strip } from "./attempts.js";
import { delegationPanel } from "./delegation.js";
import { filterForm } from "./filters.js";
import { skillName, stateBadge } from "./labels.js";
import { thread } from "./thread.js";
import { asThreads, asTrees } from "./tree.js";

const FILTERS = ["intent", "caller", "peer", "failed_at", "status", "request_id", "trace", "since", "until", "running", "root", "conversation"];
const LISTS = [["All", {}], ["Running", { running: "1" }], ["Unknown outcomes", { status: "unknown" }]];
// These come from links, and have no field.
const SCOPES = { root: "The tree under ", conversation: "The conversation ", failed_at: "Calls with a failed attempt at " };

/** A request's id by its ends. Most are long and random, and the panel has all of it. */
const shortId = (id) => h("code.bare", { title: id }, id.length > 15 ? `${id.slice(0, 6)}…${id.slice(-8)}` : id);

function columns(open) {
  const skill = (row) =>
    h(row.level ? "span.line.branch" : "span.line", { style: { marginLeft: `${Math.max(0, Math.min(row.level, 6) - 1) * 18}px` } },
      opener(skillName(row), () => open(row), row.id),
      row.nested && !row.level && h("a.chip", { href: link("history", { root: row.root }), title: "See its whole tree" }, "nested"),
      row.threaded && h("a.chip", { href: link("history", { conversation: row.conversation, caller: row.caller }), title: "Read the conversation" }, `turn ${row.turn}`));
  const cause = ({ code, status }) => code && code !== status && h("span.quiet", null, words(code));
  return [
    ["Time", "quiet", (row) => time(row.at)],
    ["Skill", "grow.third", skill],
    ["Status", "", stateBadge],
    ["Caller", "wide", (row) => named(row.caller)],
    ["Peer", "wide", (row) => named(row.peer)],
    ["Attempts", "widest", (row) => strip(row.attempts) || cause(row)],
    ["Took", "number.wide", (row) => (row.running_ms == null ? duration(row.duration_ms) : `${duration(row.running_ms)} so far`)],
    ["Cost", "number.widest", (row) => (row.cost_usd ? usd(row.cost_usd) : NONE)],
    ["Request", "quiet.wide", (row) => shortId(row.request_id)],
  ];
}

export default function historyView({ params, overview, signal }) {
  const only = (values) => Object.fromEntries(FILTERS.filter((name) => values[name]).map((name) => [name, values[name]]));
  const panel = drawer(signal);
  const form = filterForm(overview, (values) => apply({ ...filters, ...values }));
  const lists = h("div.segmented", { role: "group", "aria-label": "Calls to list" });
  const scope = h("div");
  let filters = only(params);

  function open({ id }) {
    let mayChange = false;
    const region = live({
      signal,
      load: () => get(`v1/history/${encodeURIComponent(id)}`, {}, signal),
      polls: () => panel.id === id && mayChange,
      render(detail) {
        mayChange = !detail.finished_at || detail.status === "unknown";
        if (panel.id === id) panel.rename(skillName(detail));
        return delegationPanel(detail, () => Promise.all([region.reload(), list.reload()]));
      },
    });
    panel.show(id, "Delegation", region.element);
  }

  function nothing() {
    const days = plural(overview.history.retention_days, "day");
    const clear = button("Clear the filters", () => apply({}));
    switch (String(new URLSearchParams(filters))) {
      case "": return empty("No delegations yet", `Each call is listed here for ${days}.`, h("a.button", { href: link("route") }, "Send a request"));
      case "status=unknown": return empty("Nothing to settle", "Every delegation has a known outcome.");
      case "running=1": return empty("Nothing is running", "Calls and jobs are listed here until they end.");
      default: return empty("No delegation matches", `Filters take whole ids, and history is kept for ${days}.`, clear);
    }
  }

  function rows(calls) {
    if (!calls.length) return nothing();
    if (filters.conversation) return thread(calls, open, overview.history.payloads);
    return h("div.calls", null, table(columns(open), asThreads(asTrees(calls)), open));
  }

  function showFilters() {
    const chosen = LISTS.findLast(([, values]) => Object.keys(values).every((name) => filters[name] === values[name]));
    redraw(lists, LISTS.map((one) =>
      h("button", { type: "button", "data-key": one[0], "aria-pressed": String(one === chosen), onclick: () => apply(one[1]) }, one[0])));
    const name = Object.keys(SCOPES).find((one) => filters[one]);
    fill(scope, name && h("p.line", null,
      h("span.name", null, SCOPES[name], h("code", null, filters[name])), button("Show all", () => apply({}), "small")));
    scope.hidden = !name;
    form.element.hidden = name === "conversation";
    form.show(filters);
  }

  function apply(values) {
    filters = only(values);
    visit(link("history", filters));
    showFilters();
    list.reload();
  }

  const list = pagedList({ path: "v1/history", field: "delegations", query: () => filters, signal, render: rows });
  showFilters();
  if (params.open) open({ id: params.open });
  return [heading("History", "Why did that peer get it?", lists), form.element, scope, list.element];
}
