// The jobs that wait for a peer.

import { h } from "../common/dom.js";
import { count, duration, plural } from "../common/format.js";
import { link } from "../common/place.js";
import { badge, card, named, skillLink, table } from "../common/widgets.js";

const SHOWN = 5;
const HOLDS = { drained: "Peer drained", peer_removed: "Peer removed", caller_removed: "Caller removed", router_disabled: "Router off" };

const COLUMNS = [
  ["Skill", "grow", (one) => skillLink(one.intent)],
  ["Why", "", (one) => badge(HOLDS[one.held] ?? "No peer is free", one.held ? "warn" : "info")],
  ["Caller", "wide", ({ caller, intent }) => named(caller, link("history", { caller, intent, status: "accepted" }))],
  ["Peers", "wide", (one) => named(one.peers.join(", "))],
  ["Jobs", "number.wide.strong", (one) => count(one.depth)],
  ["Longest wait", "number.wide", (one) => duration(one.age_s * 1000)],
];

export function backlogsCard(backlogs) {
  if (!backlogs.length) return null;
  const jobs = backlogs.reduce((sum, one) => sum + one.depth, 0);
  const rest = backlogs.slice(SHOWN);
  return card("Backlogs", `${plural(jobs, "job")} waiting, the longest wait first`,
    table(COLUMNS, backlogs.slice(0, SHOWN)),
    rest.length > 0 && h("details.rest", { "data-key": "backlogs" }, h("summary", null, `${count(rest.length)} more`), table(COLUMNS, rest)));
}
