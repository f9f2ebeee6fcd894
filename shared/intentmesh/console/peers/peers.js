// The Peers view: every peer's condition, the broken ones first.

import { get } from "../common/api.js";
import { WINDOWS, bars, line } from "../common/charts.js";
import { h } from "../common/dom.js";
import { NONE, count, duration, percent, words } from "../common/format.js";
import { live } from "../common/live.js";
import { livePanel } from "../common/panels.js";
import { remember } from "../common/place.js";
import { searchBox, searchState, segmented } from "../common/search.js";
import { badge, bareCard, button, empty, heading, meter, opener, table } from "../common/widgets.js";
import { askForPeer } from "./add.js";
import { backlogsCard } from "./backlogs.js";
import { peerAction, peerPanel } from "./peer.js";

const GROUPS = [["broken", "Need attention", "bad"], ["new", "Awaiting approval", "info"], ["idle", "Out of rotation", "plain"], ["fine", "In rotation", "good"]];

function columns(open, reload) {
  const name = ({ id, skills, status }) => [
    opener(id, () => open(id)),
    h("span.name.quiet", null, skills.join(", ") || "No skills"),
    status.cause && h(`span.why.${status.tone}`, { title: status.cause }, status.cause),
  ];
  const health = ({ status: { success, group } }) =>
    success == null ? h("span.quiet", null, NONE) : meter(success, percent(success), group === "broken" || !success ? "bad" : "good");
  const trend = (text, chart) => h("span.trend", null, chart || h("span.chart"), h("span.figure", null, text));
  const first = (peer) => peer.actions[0] === "review"
    ? button("Review", () => open(peer.id), "small", { "data-key": `review:${peer.id}`, "aria-label": `Review: ${peer.id}` })
    : peerAction(peer.actions[0], peer.id, reload, "small");
  return [
    ["Peer", "grow", name],
    ["Status", "", ({ status }) => badge(status.condition, status.tone)],
    ["Trust", "widest", (peer) => words(peer.trust)],
    ["Health", "wide.short", health],
    ["Latency", "wide", ({ status, used }) =>
      trend(status.calls && status.health ? duration(status.latency_ms) : NONE, used && line(used.series.latency_ms))],
    ["Attempts", "wide", ({ used }) => trend(used ? count(used.calls) : NONE, used && bars(used.series.calls, { failed: used.series.failed }))],
    [h("span.unseen", null, "Action"), "number.widest.action", first],
  ];
}

export default function peersView({ params, signal }) {
  const { query, narrow, footer } = searchState({ q: params.q, group: params.group }, () => region.reload());
  const period = segmented({
    label: "Period of the charts", options: WINDOWS.slice(0, 4), param: "window", params, usual: "15m", onchange: () => region.reload(),
  });
  const reload = () => Promise.all([region.reload({ quietly: true }), panel.reload()]);
  const panel = livePanel({
    signal,
    gone: "The mesh has no such peer",
    load: (id, ended) => get(`v1/overview/peers/${encodeURIComponent(id)}`, { window: period.value }, ended),
    render: (peer) => peerPanel(peer, reload, panel.close),
  });

  async function add() {
    const added = await askForPeer();
    if (!added || signal.aborted) return;
    region.reload();
    panel.open(added.id);
  }

  const tile = (sizes) => ([id, label, tone]) => {
    const onclick = () => narrow({ group: query.group === id ? null : id });
    return h(`button.tile.${sizes[id] ? tone : "plain"}`, { type: "button", "aria-pressed": String(query.group === id), "data-key": id, onclick },
      h("span.key", null, h("i"), label), h("strong", null, count(sizes[id])));
  };

  function render([{ peers, total, groups }, { backlogs }]) {
    if (!Object.values(groups).some(Boolean)) {
      const text = "A peer is an agent or a tool server that does the work. Give its address, and the mesh reads its skills.";
      return [backlogsCard(backlogs), bareCard(empty("No peers yet", text, button("Add your first peer", add, "primary")))];
    }
    return [
      h("div.tiles", null, GROUPS.map(tile(groups))),
      backlogsCard(backlogs),
      bareCard(
        total ? table(columns(panel.open, reload), peers, (peer) => panel.open(peer.id)) : empty("No peer matches", "Clear the search, or choose another group above."),
        footer(peers.length, total)),
    ];
  }

  const load = () => Promise.all([get("v1/overview/peers", { ...query, window: period.value }, signal), get("v1/backlogs", {}, signal)]);
  const region = live({ load, render, signal, polls: () => true });
  if (params.open) panel.open(params.open);
  if (params.add) {
    remember({ add: null });
    add();
  }
  const box = searchBox("Find a peer or a skill", query.q, signal, (q) => narrow({ q }));
  return [heading("Peers", "What is broken?", box, period.element, button("Add a peer", add)), region.element];
}
