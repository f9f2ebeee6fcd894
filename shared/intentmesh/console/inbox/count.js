// The number of things in the inbox, shown beside its name in every view.

import { changes } from "../common/actions.js";
import { get } from "../common/api.js";
import { fill, h } from "../common/dom.js";
import { count } from "../common/format.js";

const POLL_MS = 10_000;

export const countBadge = h("span.count", { hidden: true });

export const sizeOf = (size, more) => `${count(size)}${more ? "+" : ""}`;

export function showCount({ total, more }) {
  fill(countBadge, sizeOf(total, more.length > 0));
  Object.assign(countBadge, { hidden: !total, title: "Waiting for a person", className: "count" });
}

/** Keep the count fresh until `signal` aborts. */
export function watchCount(signal) {
  let timer;
  let turn = 0;
  async function load() {
    const mine = ++turn;
    clearTimeout(timer);
    const inbox = !document.hidden && (await get("v1/inbox", { limit: "0" }, signal).catch(() => null));
    if (signal.aborted || mine !== turn) return;
    if (inbox) showCount(inbox.count);
    if (inbox === null) Object.assign(fill(countBadge, "?"), { hidden: false, title: "The mesh did not answer", className: "count stale" });
    timer = setTimeout(load, POLL_MS);
  }
  changes.addEventListener("change", load, { signal });
  document.addEventListener("visibilitychange", load, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  load();
}
