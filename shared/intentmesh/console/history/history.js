// The History view: recent delegations, with nested calls under their roots.

import { get } from "../common/api.js";
import { drawer } from "../common/dialogs.js";
import { h } from "../common/dom.js";
import { NONE, duration, plural, usd, words } from "../common/format.js";
import { live } from "../common/live.js";
import { pagedList } from "../common/pages.js";
import { link, remember } from "../common/place.js";
import { button, empty, field, heading, named, select, statusBadge, statusName, table, time } from "../common/widgets.js";
import { strip } from "./attempts.js";
import { delegationPanel } from "./delegation.js";
import { asTrees } from "./tree.js";

const STATUSES = ["ok", "unknown", "error", "timeout", "no_route", "confirm", "rejected", "schema_mismatch", "cancelled", "in_progress", "accepted"];
const TYPED = [["caller", "Caller"], ["peer", "Peer"], ["trace", "Trace"], ["request_id", "Request id"]];

function columns(open) {
  const skill = (row) =>
    h(row.level ? "span.line.branch" : "span.line", { style: { marginLeft: `${Math.max(0, Math.min(row.level, 6) - 1) * 18}px` } },
      h("button.name", { type: "button", "data-key": `open:${row.id}`, onclick: () => open(row) }, row.intent ?? "No skill"),
      row.nested && !row.level && h("a.chip", { href: link("history", { root: row.root }), title: "See its whole tree" }, "nested"));
  return [
    ["Time", "quiet", (row) => time(row.at)],
    ["Skill", "grow.third", skill],
    ["Status", "", (row) => h("span.line", null, statusBadge(row.status), row.code && h("span.quiet.widest", null, words(row.code)))],
    ["Caller", "wide", (row) => named(row.caller)],
    ["Peer", "wide", (row) => named(row.peer)],
    ["Attempts", "widest", (row) => strip(row.attempts)],
    ["Took", "number.wide", (row) => duration(row.duration_ms)],
    ["Cost", "number.widest", (row) => (row.cost_usd ? usd(row.cost_usd) : NONE)],
  ];
}

export default function historyView({ params, overview, signal }) {
  const controls = Object.fromEntries(TYPED.map(([name]) =>
    [name, h("input", { type: "search", value: params[name], placeholder: "Any", list: name === "caller" && "callers", "data-search": true })]));
  controls.status = select([["", "Any"], ...STATUSES.map((status) => [status, statusName(status)])], params.status);
  const typed = () => Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value.trim()]));
  let filters = { ...typed(), root: params.root };
  const panel = drawer(signal);

  function open({ id }) {
    let running = false;
    const region = live({
      signal,
      load: () => get(`v1/history/${encodeURIComponent(id)}`, {}, signal),
      polls: () => panel.id === id && running,
      render(detail) {
        running = !detail.finished_at;
        if (panel.id === id) panel.rename(detail.intent ?? "No skill");
        return delegationPanel(detail, () => Promise.all([region.reload(), list.reload()]));
      },
    });
    panel.show(id, "Delegation", region.element);
  }

  function nothing() {
    const days = plural(overview.history.retention_days, "day");
    const set = Object.keys(filters).filter((name) => filters[name]);
    if (!set.length) return empty("No delegations yet", `Each call is listed here for ${days}.`, h("a.button", { href: link("route") }, "Send a request"));
    const clear = button("Clear the filters", () => apply({}));
    return String(set) === "status" && filters.status === "unknown"
      ? empty("Nothing to settle", "Every delegation has a known outcome.", clear)
      : empty("No delegation matches", `Filters take whole ids, and history is kept for ${days}.`, clear);
  }

  const list = pagedList({
    path: "v1/history", field: "delegations", query: () => filters, signal,
    render: (calls) => (calls.length ? table(columns(open), asTrees(calls), open) : nothing()),
  });

  const tree = h("p.line", { hidden: !params.root },
    h("span.name", null, "The tree under ", h("code", null, params.root)), button("Show all", () => apply(typed()), "small"));

  function apply(chosen) {
    for (const [name, control] of Object.entries(controls)) control.value = chosen[name] ?? "";
    filters = { ...typed(), root: chosen.root };
    tree.hidden = !chosen.root;
    remember(filters);
    list.reload();
  }

  function submit(event) {
    event.preventDefault();
    apply({ ...typed(), root: filters.root });
  }

  if (params.open) open({ id: params.open });
  return [
    heading("History", "Why did that peer get it?", button("Unknown outcomes", () => apply({ status: "unknown" }), "warn")),
    h("form.fields.filters", { onsubmit: submit, onchange: (event) => event.target === controls.status && submit(event) },
      field("Status", controls.status),
      TYPED.map(([name, label]) => field(label, controls[name])),
      h("button.button", null, "Filter"),
      h("datalist", { id: "callers" }, overview.callers.map((value) => h("option", { value })))),
    tree,
    list.element,
  ];
}
