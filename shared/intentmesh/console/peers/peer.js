// One peer: what an operator can do about it, and its panel.

import { act, actionButton } from "../common/actions.js";
import { bars, figure, line } from "../common/charts.js";
import { confirm } from "../common/dialogs.js";
import { h } from "../common/dom.js";
import { count, duration, percent, plural, words } from "../common/format.js";
import { link } from "../common/place.js";
import { badge, bareCard, button, card, facts, field, notice, prose, select, time } from "../common/widgets.js";
import { changePeer, decisionButtons, diff, skillEntries } from "./review.js";

const TRUST = ["verified", "trusted", "provisionally-trusted", "unverified", "suspicious", "denied"];

/** The button for one of the actions that the mesh lists for a peer. */
export function peerAction(action, id, after, look = "") {
  const drain = (drained) => changePeer(id, "PATCH", "", { drained });
  const [label, verb, change, done, undo] = {
    drain: ["Drain", "drain", drain(true), "gets no new work", drain(false)],
    resume: ["Resume", "drain", drain(false), "gets work again", drain(true)],
    reset: ["Reset breaker", "reset", changePeer(id, "POST", "/breaker/reset"), "has its breaker closed"],
    refresh: ["Read its skills again", "refresh", changePeer(id, "POST", "/refresh"), "has had its skills read"],
  }[action];
  return actionButton(label, { key: `${verb}:${id}`, about: id, look, change, done: `${id} ${done}.`, after, undo });
}

function removeButton(id, reload, close) {
  const remove = () => changePeer(id, "DELETE", "")().then((removed) => {
    close();
    return { warnings: removed.notes };
  });
  const ask = [`Remove ${id}?`, "The mesh forgets its address, its settings and its skills. To pause it instead, drain it.", "Remove it"];
  return actionButton("Remove", { key: `remove:${id}`, about: id, ask, change: remove, done: `${id} is removed.`, after: reload });
}

function trustControl({ id, trust: current }, reload) {
  const levels = select(TRUST.map((level) => [level, words(level)]), current, { "data-key": "trust" });
  const set = (trust) => changePeer(id, "PATCH", "", { trust });
  async function save() {
    const name = levels.value.replace("-", " ");
    const change = set(levels.value);
    if (await confirm(`Make ${id} ${name}?`, "Trust decides whether it gets work, and counts in its score.", "Set trust")) {
      act(change, `${id} is now ${name}.`, reload, set(current));
    }
  }
  return h("div.line.end.push.setting", null, field("Trust", levels), button("Set", save));
}

function charts(peer) {
  const { series } = peer.used;
  const usage = { ...peer, series };
  return h("div.body.pair", null,
    figure("Attempts", count(Math.max(...series.calls)), usage, (names) => bars(series.calls, { failed: series.failed, names })),
    peer.used.latency_ms != null && figure("Mean latency", duration(Math.max(...series.latency_ms)), usage, (names) => line(series.latency_ms, { names })));
}

function lastFailure({ id, status: { last_failure: failure } }) {
  if (!failure) return "None on record";
  return [
    h("a", { href: link("history", { peer: id, open: failure.id }), "data-key": "failure" }, time(failure.at)),
    ` · ${words(failure.outcome)}`,
    failure.message && h("p.quiet", null, prose(failure.message)),
  ];
}

function condition(peer) {
  const { status, entry } = peer;
  return bareCard(h("div.body", null, facts([
    ["Status", [badge(status.condition, status.tone), status.cause !== status.last_failure?.message && status.cause && h(`p.reason.${status.tone}`, null, prose(status.cause))]],
    ["Name", entry.name !== entry.id && entry.name],
    ["Health", status.calls > 0 && `${percent(status.health)} of its last ${plural(status.calls, "call")} succeeded${status.failed ? ", not counting error answers" : ""}`],
    ["Lately", status.failed > 0 && `${count(status.failed)} of ${plural(status.attempts, "attempt")} failed`],
    ["Last failure", lastFailure(peer)],
    ["Latency", status.calls > 0 && status.health > 0 && `${duration(status.latency_ms)} on average`],
    ["Breaker", [words(status.circuit), status.retry_after_s ? `, tried again in ${duration(status.retry_after_s * 1000)}` : ""]],
    ["In flight", `${status.in_flight}${entry.max_concurrency ? ` of ${entry.max_concurrency}` : ""}`],
    ["Last seen", status.last_seen && time(new Date(status.last_seen * 1000).toISOString())],
    ["Address", h("code", null, entry.command?.[0] ?? entry.url)],
    ["Protocol", `${entry.protocol}${entry.self_registered ? ", registered by itself" : ""}`],
    ["Pool", entry.pool],
    ["Weight", entry.weight !== 1 && String(entry.weight)],
    ["Clearance", words(entry.clearance)],
  ])));
}

function waiting({ entry }, reload) {
  return notice("info",
    h("h3", null, entry.awaits_approval ? "It gets no work until you approve it" : "It has changed its skills"),
    h("p", null, entry.awaits_approval ? "Its skills, below, decide which requests it would get." : "The approved ones stay in use until you decide."),
    entry.pending.length > 0 && diff(entry.pending),
    h("div.line.wrap", null, decisionButtons(entry, reload)));
}

export function peerPanel(peer, reload, close) {
  const { id, entry, actions } = peer;
  const skills = card("Skills", plural(entry.skills.length, "skill"), skillEntries(peer));
  const traffic = card("Traffic", h("a", { href: link("history", { peer: id }) }, "See its history"),
    peer.used ? charts(peer) : h("p.body.quiet", null, "It has had no calls in this period."));
  const buttons = actions.filter((action) => action !== "review").map((action) => peerAction(action, id, reload));
  return [
    h("div.line.wrap.end", null, buttons, removeButton(id, reload, close), trustControl(peer, reload)),
    actions.includes("review") && waiting(peer, reload),
    entry.notes.filter((note) => note !== peer.status.cause).map((note) => notice("warn", prose(note))),
    entry.awaits_approval ? [skills, condition(peer)] : [condition(peer), traffic, skills],
  ];
}
