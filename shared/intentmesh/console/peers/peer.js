// One peer: what an operator can do about it, and its panel.

import { act } from "../common/actions.js";
import { call, get } from "../common/api.js";
import { bars, figure, line } from "../common/charts.js";
import { confirm } from "../common/dialogs.js";
import { fill, h } from "../common/dom.js";
import { NONE, count, duration, percent, plural, usd, words } from "../common/format.js";
import { link } from "../common/place.js";
import { badge, bareCard, button, card, facts, field, notice, prose, select, table, time } from "../common/widgets.js";

const TRUST = ["verified", "trusted", "provisionally-trusted", "unverified", "suspicious", "denied"];

const change = (peer, method, path, body) => () =>
  call(method, `v1/peers/${encodeURIComponent(peer.id)}${path}`, { body });

/** The buttons that apply to it now, the most needed first. */
export function actions(peer, reload, look = "") {
  const one = (label, key, request, done) =>
    button(label, () => act(request, `${peer.id} ${done}.`, reload), look, {
      "data-key": `${key}:${peer.id}`,
      "aria-label": `${label}: ${peer.id}`,
    });
  const drain = (drained) => change(peer, "PATCH", "", { drained });
  return [
    peer.group === "new" && one("Approve", "approve", change(peer, "POST", "/approve", { revision: peer.revision }), "is approved"),
    peer.drained && one("Resume", "drain", drain(false), "gets work again"),
    peer.status.circuit !== "closed" && one("Reset breaker", "reset", change(peer, "POST", "/breaker/reset"), "has its breaker closed"),
    !peer.drained && one("Drain", "drain", drain(true), "gets no new work"),
    ["a2a", "mcp", "hercules"].includes(peer.protocol) && peer.skills_from === "card" &&
      one("Read its card", "refresh", change(peer, "POST", "/refresh"), "has had its card read"),
  ].filter(Boolean);
}

function trustControl(peer, reload) {
  const levels = select(TRUST.map((level) => [level, words(level)]), peer.trust, { "data-key": "trust" });
  async function save() {
    const trust = levels.value;
    const question = `Make ${peer.id} ${trust.replace("-", " ")}?`;
    if (await confirm(question, "Trust decides whether it gets work, and counts in its score.", "Set trust")) {
      act(change(peer, "PATCH", "", { trust }), `${peer.id} is now ${trust.replace("-", " ")}.`, reload);
    }
  }
  return h("div.line.end.push.setting", null, field("Trust", levels), button("Set", save));
}

function charts({ series }, usage) {
  return h("div.body.pair", null,
    figure("Attempts", count(Math.max(...series.calls)), usage, (names) => bars(series.calls, { failed: series.failed, names })),
    figure("Mean latency", duration(Math.max(...series.latency_ms)), usage, (names) => line(series.latency_ms, { names })));
}

const lastFailures = new Map();
const searchedAt = new Map();

/** Searching history is costly, so it is done again only when the count of failures moves. */
function lastFailure(id, failures) {
  const element = h("span");
  function draw() {
    if (!lastFailures.has(id)) return fill(element, "…");
    const failure = lastFailures.get(id);
    if (!failure) return fill(element, "None lately");
    return fill(element,
      h("a", { href: link("history", { peer: id, open: failure.id }), "data-key": "failure" }, time(failure.at)),
      ` · ${words(failure.outcome)}`, failure.message && h("p.quiet", null, prose(failure.message)));
  }
  async function load() {
    const [row] = (await get("v1/history", { failed_at: id, limit: 1 })).delegations;
    const message = row && (row.peer ?? id) === id && (await get(`v1/history/${row.id}`)).error?.message;
    lastFailures.set(id, row && { ...row, message, outcome: row.attempts.findLast((one) => one.peer === id).outcome });
    searchedAt.set(id, failures);
    draw();
  }
  if (searchedAt.get(id) !== failures) load().catch((error) => fill(element, prose(error.message)));
  return draw();
}

export function peerPanel(peer, usage, reload) {
  const { status, used } = peer;
  return [
    h("div.line.wrap.end", null, actions(peer, reload), trustControl(peer, reload)),
    peer.notes.map((note) => notice("warn", prose(note))),
    bareCard(h("div.body", null, facts([
      ["Status", badge(peer.label, peer.tone)],
      ["Name", peer.name !== peer.id && peer.name],
      ["Health", status.calls ? `${percent(status.health)} of its last ${plural(status.calls, "call")} succeeded${peer.label === "Calls failing" ? ", not counting error answers" : ""}` : NONE],
      ["Lately", status.failed > 0 && `${count(status.failed)} of ${plural(status.attempts, "attempt")} failed`],
      ["Last failure", lastFailure(peer.id, used?.failed ?? 0)],
      ["Latency", status.calls > 0 && status.health > 0 && `${duration(status.latency_ms)} on average`],
      ["Breaker", [words(status.circuit), status.retry_after_s ? `, tried again in ${duration(status.retry_after_s * 1000)}` : ""]],
      ["In flight", `${status.in_flight}${peer.max_concurrency ? ` of ${peer.max_concurrency}` : ""}`],
      ["Last seen", status.last_seen && time(new Date(status.last_seen * 1000).toISOString())],
      ["Address", h("code", null, peer.url)],
      ["Protocol", `${peer.protocol}${peer.self_registered ? ", registered by itself" : ""}`],
      ["Clearance", words(peer.clearance)],
    ]))),
    card("Traffic", h("a", { href: link("history", { peer: peer.id }) }, "See its history"),
      used ? charts(used, usage) : h("p.body.quiet", null, "It has had no calls in this period.")),
    card("Skills", plural(peer.skills.length, "skill"), peer.skills.length > 0 && table([
      ["Skill", "text", (skill) => [h("a", { href: link("route", { intent: skill.id }) }, skill.id), h("p.quiet", null, skill.description)]],
      ["Repeatable", "wide", (skill) => (skill.idempotent ? "Yes" : "No")],
      ["Price", "number", (skill) => usd(skill.cost_usd)],
    ], peer.skills)),
  ];
}
