// The Peers view: every peer's condition, the broken ones first.

import { get } from "../common/api.js";
import { WINDOWS, bars, line, windowChoice } from "../common/charts.js";
import { drawer } from "../common/dialogs.js";
import { h } from "../common/dom.js";
import { NONE, count, duration, percent, words } from "../common/format.js";
import { live } from "../common/live.js";
import { remember } from "../common/place.js";
import { toast } from "../common/toast.js";
import { badge, bareCard, empty, heading, meter, more, table } from "../common/widgets.js";
import { actions, peerPanel } from "./peer.js";

const PAGE = 50;
const GROUPS = [["broken", "Need attention", "bad"], ["new", "Awaiting approval", "info"], ["idle", "Out of rotation", "plain"], ["fine", "In rotation", "good"]];
const GRAVE = ["Down", "Breaker open"];

function toneOf({ group, condition }) {
  if (group === "broken") return GRAVE.includes(condition) ? "bad" : "warn";
  return condition === "Healthy" ? "good" : group === "new" ? "info" : "plain";
}

/** In the order of the conditions, which is the worst first. */
function joined({ listing, conditions, usage }) {
  const entries = new Map(listing.peers.map((peer) => [peer.id, peer]));
  const uses = new Map(usage.peers.map((used) => [used.peer, used]));
  return conditions.peers.filter(({ peer }) => entries.has(peer)).map((status) => ({
    ...entries.get(status.peer), status, used: uses.get(status.peer), group: status.group, label: status.condition, tone: toneOf(status),
  }));
}

const skillsOf = (peer) => peer.skills.map((skill) => skill.id).join(", ");

function columns(open, reload) {
  const name = (peer) => [
    h("button.name", { type: "button", title: peer.id, "data-key": `open:${peer.id}`, onclick: () => open(peer) }, peer.id),
    h("span.name.quiet", null, skillsOf(peer) || "No skills"),
  ];
  function health({ status, label }) {
    const share = label === "Calls failing" ? 1 - status.failed / status.attempts : status.calls ? status.health : null;
    return share == null ? h("span.quiet", null, NONE) : meter(share, percent(share), share < 0.8 ? "bad" : "good");
  }
  const trend = (text, chart) => h("span.trend", null, chart || h("span.chart"), h("span.figure", null, text));
  return [
    ["Peer", "grow", name],
    ["Status", "", (peer) => badge(peer.label, peer.tone)],
    ["Trust", "widest", (peer) => words(peer.trust)],
    ["Health", "wide.short", health],
    ["Latency", "wide", ({ status, used }) =>
      trend(status.calls && status.health ? duration(status.latency_ms) : NONE, used && line(used.series.latency_ms))],
    ["Attempts", "wide", ({ used }) => trend(used ? count(used.calls) : NONE, used && bars(used.series.calls, { failed: used.series.failed }))],
    [h("span.unseen", null, "Action"), "number.widest", (peer) => actions(peer, reload, "small")[0]],
  ];
}

export default function peersView({ params, signal }) {
  let { group, q: sought = "", open: wanted } = params;
  const period = windowChoice("Period of the charts", WINDOWS.slice(0, 4), params, "15m", () => region.reload());
  let shown = PAGE;
  const panel = drawer(signal);

  function narrow(changes) {
    remember(changes);
    shown = PAGE;
    region.draw();
  }

  const search = h("input.search", {
    type: "search", value: sought, placeholder: "Find a peer or a skill", "aria-label": "Find a peer or a skill", "data-search": true,
    oninput: () => narrow({ q: (sought = search.value) }),
  });

  const tile = (peers) => ([id, label, tone]) => {
    const size = peers.filter((peer) => peer.group === id).length;
    const onclick = () => narrow({ group: (group = group === id ? null : id) });
    return h(`button.tile.${size ? tone : "plain"}`, { type: "button", "aria-pressed": String(group === id), "data-key": id, onclick },
      h("span.key", null, h("i"), label), h("strong", null, count(size)));
  };

  function render(data) {
    const peers = joined(data);
    const reload = () => region.reload({ quietly: true });
    const open = (peer) => panel.show(peer.id, peer.id, peerPanel(peer, data.usage, reload));
    if ((wanted ??= panel.id)) {
      const peer = peers.find(({ id }) => id === wanted);
      if (peer) open(peer);
      else {
        panel.close();
        remember({ open: null });
        toast(`${wanted} is not a peer of this mesh now.`, "bad");
      }
      wanted = null;
    }
    if (!peers.length) {
      return bareCard(empty("No peers yet", "Add one under `peers` in `mesh.yaml`, or have an agent register itself with `PUT /v1/peers/{id}`."));
    }
    const needle = sought.trim().toLowerCase();
    const found = peers.filter((peer) =>
      (!group || peer.group === group) && `${peer.id} ${peer.name} ${skillsOf(peer)}`.toLowerCase().includes(needle));
    return [
      h("div.tiles", null, GROUPS.map(tile(peers))),
      bareCard(
        found.length ? table(columns(open, reload), found.slice(0, shown), open) : empty("No peer matches", "Clear the search, or choose another group above."),
        more(shown, found.length, () => { shown += 2 * PAGE; region.draw(); })),
    ];
  }

  async function load() {
    const [listing, conditions, usage] = await Promise.all([
      get("v1/peers", {}, signal), get("v1/conditions", {}, signal), get("v1/usage", { window: period.value }, signal),
    ]);
    return { listing, conditions, usage };
  }

  const region = live({ load, render, signal, polls: () => true });
  return [heading("Peers", "What is broken?", search, period.element), region.element];
}
