// One skill's panel.

import { h } from "../common/dom.js";
import { count, percent, plural, usd } from "../common/format.js";
import { link } from "../common/place.js";
import { badge, bareCard, card, effectBadge, facts, meter, notice, peerLink, prose, skillLink, table } from "../common/widgets.js";
import { chips, quotes } from "../peers/review.js";

const ON_A_GUESS = {
  read: "It changes nothing, so a request in plain words can run it.",
  write: "A request in plain words runs it only if the mesh is nearly sure.",
  destructive: "A request in plain words never runs it: the caller must confirm.",
};

function peers({ offers, peer_count: size }) {
  return card("Peers", offers.length < size ? `${count(offers.length)} of ${count(size)}` : plural(size, "peer"), table([
    ["Peer", "grow", (one) => peerLink(one.status.peer)],
    ["Status", "", ({ status }) => badge(status.condition, status.tone)],
    ["Effect there", "wide", (one) => effectBadge(one.effect)],
    ["Repeatable", "wide", (one) => (one.idempotent ? "Yes" : "No")],
    ["Price", "number.wide", (one) => usd(one.cost_usd)],
  ], offers));
}

function rivals({ confused_with: found }) {
  if (!found.length) return card("Confused with", null, h("p.body.quiet", null, "No other skill fits its description or its first examples."));
  return card("Confused with", "Skills that also fit its own wording", table([
    ["Skill", "grow", (one) => [skillLink(one.id), h("span.name.quiet", { title: one.text }, `“${one.text}”`)]],
    ["Effect", "", (one) => effectBadge(one.effect)],
    ["Fit", "wide", (one) => meter(one.confidence, percent(one.confidence), "warn")],
  ], found));
}

export const skillPanel = (skill) => [
  h("div.line.wrap", null,
    h("a.button.primary", { href: link("route", { intent: skill.id }) }, "Try it"),
    h("a.button", { href: link("history", { intent: skill.id }) }, "See its history")),
  skill.notes.map((note) => notice("warn", prose(note))),
  bareCard(h("div.body", null, facts([
    ["Does", skill.description],
    ["Effect", [effectBadge(skill.effect), h("p.reason.plain", null, ON_A_GUESS[skill.effect])]],
    ["Approval", skill.approval && "Each call waits in the inbox for an operator."],
    ["Overrides", chips(skill.overrides)],
    ["Keywords", chips(skill.keywords)],
    ["Examples", quotes(skill.examples)],
    ["Learned", quotes(skill.learned)],
    ["Tags", chips(skill.tags)],
  ]))),
  peers(skill),
  rivals(skill),
  skill.has_schema && card("Input schema", null, h("div.body", null, h("pre", { tabindex: 0 }, JSON.stringify(skill.input_schema, null, 2)))),
];
