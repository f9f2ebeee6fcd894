// The Spend view: money and share of traffic, by caller and by peer.

import { get } from "../common/api.js";
import { WINDOWS, bars, figure, windowChoice } from "../common/charts.js";
import { h } from "../common/dom.js";
import { NONE, count, duration, percent, plural, usd } from "../common/format.js";
import { live } from "../common/live.js";
import { link } from "../common/place.js";
import { bareCard, card, empty, heading, meter, more, named, notice, peerLink, table } from "../common/widgets.js";

const tile = (label, value, note) => h("div.tile", null, h("span", null, label), h("strong", { title: value }, value), h("span", null, note));

function budget({ budget_usd_per_day: limit, spent_today_usd: spent }) {
  if (limit == null) return h("span.quiet", null, "No budget");
  const used = limit ? spent / limit : 1;
  return h("span.budget", { title: `${usd(spent)} today` },
    meter(used, `${percent(used)} of ${usd(limit)}`, used >= 0.95 ? "bad" : used >= 0.8 ? "warn" : "good"));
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
  ["Traffic", "share", (row) => meter(row.share, percent(row.share))],
];

export default function spendView({ params, signal }) {
  const period = windowChoice("Period", WINDOWS, params, "24h", () => region.reload());
  const shown = { caller: 10, peer: 10 };

  function list(noun, rows, columns) {
    const onclick = () => { shown[noun] += 100; region.draw(); };
    return rows.length > 0 && card(`By ${noun}`, `${plural(rows.length, noun)}, the biggest spend first`,
      table(columns, rows.slice(0, shown[noun])), more(shown[noun], rows.length, onclick, noun));
  }

  function render(usage) {
    const { series, callers, peers } = usage;
    const byCaller = list("caller", callers, [
      ["Caller", "grow", ({ caller }) => named(caller, link("history", { caller }))],
      ...shared(callers, "Calls"),
      ["Today’s budget (UTC)", "wide.last", budget],
    ]);
    if (!usage.calls) {
      return [bareCard(empty("No calls in this period", "Spend shows here as calls end. A skill’s price is its `cost_usd`.")), byCaller];
    }
    const spender = usage.spend_usd > 0 && callers[0];
    return [
      h("div.tiles", null,
        tile("Spend", usd(usage.spend_usd), `across ${plural(peers.length, "peer")}`),
        tile("Biggest spender", spender ? spender.caller : NONE, spender ? `${percent(spender.spend_usd / usage.spend_usd)} of spend` : "every call was free"),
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
