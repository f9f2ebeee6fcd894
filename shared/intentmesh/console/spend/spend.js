// The Spend view: money and share of traffic, by caller and by peer.

import { get } from "../common/api.js";
import { WINDOWS, bars, figure } from "../common/charts.js";
import { h } from "../common/dom.js";
import { NONE, count, duration, percent, plural, usd } from "../common/format.js";
import { live } from "../common/live.js";
import { link } from "../common/place.js";
import { segmented } from "../common/search.js";
import { bareCard, card, empty, heading, meter, more, named, notice, peerLink, table } from "../common/widgets.js";

const tile = (label, value, note) => h("div.tile", null, h("span", null, label), h("strong", { title: value.title ?? value }, value), h("span", null, note));

const BUDGET_TONES = { within: "good", near: "warn", spent: "bad" };
const CALLERS_NAMED = 5;

function budget({ budget_usd_per_day: limit, spent_today_usd: spent, budget_used: used, budget_state: state }) {
  if (!state) return h("span.quiet", null, "No budget");
  return h("span.budget", { title: `${usd(spent)} today` }, meter(used, `${percent(used)} of ${usd(limit)}`, BUDGET_TONES[state]));
}

/** Whatever the period, a caller that is being refused must not be far down a list. */
function budgetWarning(callers) {
  const names = callers.filter((one) => one.budget_state === "spent").map((one) => one.caller);
  const others = names.length > CALLERS_NAMED ? ` and ${count(names.length - CALLERS_NAMED)} more` : "";
  return names.length > 0 && notice("warn", "Out of budget until midnight UTC: ", h("strong", null, names.slice(0, CALLERS_NAMED).join(", ")), others, ".");
}

/** Amounts with the same number of decimals, so that a column can be compared by eye. */
function aligned(rows) {
  const decimals = Math.max(...rows.map((row) => usd(row.spend_usd).split(".")[1].length));
  return (row) => usd(row.spend_usd).replace(/\d+$/, (digits) => digits.padEnd(decimals, "0"));
}

const shared = (rows, noun) => [
  ["Spend", "number.strong", aligned(rows)],
  [noun, "number.wide", (row) => count(row.calls)],
  ["Failed", "number.wide", (row) => (row.failed ? percent(row.failed / row.calls) : h("span.quiet", null, NONE))],
  ["Traffic", "wide.share", (row) => meter(row.share, percent(row.share))],
];

export default function spendView({ params, signal }) {
  const period = segmented({
    label: "Period", options: [["today", "Today"], ...WINDOWS], param: "window", params, usual: "today", onchange: () => region.reload(),
  });
  const shown = { caller: 10, peer: 10 };

  function list(noun, rows, columns, order = "the biggest spend first") {
    const onclick = () => { shown[noun] += 100; region.draw(); };
    return rows.length > 0 && card(`By ${noun}`, `${plural(rows.length, noun)}, ${order}`,
      table(columns, rows.slice(0, shown[noun])), more(shown[noun], rows.length, onclick, noun));
  }

  function render(usage) {
    const { series, callers, peers } = usage;
    const byCaller = list("caller", callers, [
      ["Caller", "grow", ({ caller }) => named(caller, link("history", { caller }))],
      ...shared(callers, "Calls"),
      ["Today’s budget (UTC)", "wide.last", budget],
    ], usage.window === "today" ? "those near their budget first, then the biggest spend" : undefined);
    if (!usage.calls) {
      return [budgetWarning(callers), bareCard(empty("No calls in this period", "Spend shows here as calls end.")), byCaller];
    }
    const spender = callers.find(({ caller }) => caller === usage.top_spender);
    return [
      budgetWarning(callers),
      h("div.tiles", null,
        tile(usage.window === "today" ? "Spend today (UTC)" : "Spend", usd(usage.spend_usd), `across ${plural(peers.length, "peer")}`),
        tile("Biggest spender", spender ? named(spender.caller) : NONE, spender ? `${percent(spender.spend_usd / usage.spend_usd)} of spend` : "every call was free"),
        tile("Calls", count(usage.calls), `from ${plural(callers.filter((one) => one.calls).length, "caller")}`),
        tile("Failed", percent(usage.failed / usage.calls), plural(usage.failed, "call"))),
      bareCard(h("div.body.pair", null,
        figure("Spend", usd(Math.max(...series.spend_usd)), usage, (names) => bars(series.spend_usd, { names, say: usd })),
        figure("Calls, with failures in red", count(Math.max(...series.calls)), usage, (names) => bars(series.calls, { names, failed: series.failed })))),
      byCaller,
      list("peer", peers, [
        ["Peer", "grow", (row) => peerLink(row.peer)],
        ...shared(peers, "Attempts"),
        ["Mean latency", "wide.last", (row) => duration(row.latency_ms)],
      ]),
      usage.unattributed_usd > 0 && notice("info", `${usd(usage.unattributed_usd)} was charged for attempts that a crash cut off, whose peer is not known.`),
    ];
  }

  const region = live({ load: () => get("v1/usage", { window: period.value }, signal), render, signal, polls: () => true });
  return [heading("Spend", "Who is spending, and on whom?", period.element), region.element];
}
