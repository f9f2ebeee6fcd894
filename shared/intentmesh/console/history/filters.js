// History's filters: a form whose values are named as the mesh and the address name them.

import { h } from "../common/dom.js";
import { field, select, statusName } from "../common/widgets.js";

const STATUSES = ["ok", "unknown", "error", "timeout", "no_route", "confirm", "rejected", "invalid", "schema_mismatch", "cancelled", "in_progress", "accepted"];
const MINUTE_MS = 60_000;

/** A time as a `datetime-local` input holds it: to the minute, in the reader's zone. */
function localMinute(iso) {
  const date = new Date(iso);
  return Number.isNaN(date.getTime()) ? "" : new Date(date - date.getTimezoneOffset() * MINUTE_MS).toISOString().slice(0, 16);
}

/** `onApply` gets the form's values. Returns its `element`, and `show(filters)` to set them. */
export function filterForm(overview, onApply) {
  const typed = (list) => h("input", { type: "search", placeholder: "Any", list, "data-search": true });
  const controls = {
    intent: typed("skills"),
    caller: typed("callers"),
    peer: typed(),
    status: select([["", "Any"], ...STATUSES.map((status) => [status, statusName(status)])], "", { onchange: submit }),
    request_id: typed(),
    trace: typed(),
  };
  const [since, until] = [1, 2].map(() => h("input", { type: "datetime-local" }));
  const instant = (control, laterMs) => control.value && new Date(new Date(control.value).getTime() + laterMs).toISOString();

  function submit(event) {
    event.preventDefault();
    const values = Object.entries(controls).map(([name, control]) => [name, control.value.trim()]);
    onApply({ ...Object.fromEntries(values), since: instant(since, 0), until: instant(until, MINUTE_MS - 1) });
  }

  const options = (id, values) => h("datalist", { id }, values.slice(0, 2000).map((value) => h("option", { value })));
  return {
    element: h("form.history-filters", { onsubmit: submit },
      field("Skill", controls.intent), field("Caller", controls.caller), field("Peer", controls.peer), field("Status", controls.status),
      field("Request id", controls.request_id), field("Trace", controls.trace), field("From", since), field("To", until),
      h("button.button", null, "Filter"),
      options("skills", overview.skills), options("callers", overview.callers)),
    show(filters) {
      for (const [name, control] of Object.entries(controls)) control.value = filters[name] ?? "";
      [since.value, until.value] = [localMinute(filters.since), localMinute(filters.until)];
    },
  };
}
