// A decision: what matched, how the peers ranked, and who was left out. Route and History share it.

import { h, redraw } from "../common/dom.js";
import { percent, plural, sentence, usd, words } from "../common/format.js";
import { badge, card, chip, meter, more, named, peerLink, prose, table } from "../common/widgets.js";
import { message } from "./wording.js";

const PARTS = ["health", "latency", "quality", "trust"];

function matches({ matches, intent }) {
  return card("Matching skills", null, table([
    ["Skill", "grow", (match) => h("span.line", null, named(match.intent), match.intent === intent && badge("Chosen", "info"))],
    ["Matched by", "wide", (match) => h("span.line", null, match.methods.map((method) => chip(method === "intent" ? "its id" : method)))],
    ["Confidence", "", (match) => meter(match.confidence, percent(match.confidence), match.intent === intent ? "info" : "plain")],
  ], matches));
}

/** The bar is as long as the score, and is split as the weights split it. */
function scoreBar({ score, parts }, weights) {
  const pieces = PARTS.map((part) =>
    h(`span.${part}`, { title: `${words(part)} ${parts[part].toFixed(2)}`, style: { flexGrow: parts[part] * weights[part] * 1000 } }));
  return h("span.meter.score", null,
    h("span.track", null, h("span.pieces", { style: { width: `${score * 100}%` } }, pieces)),
    h("span.figure", null, score.toFixed(2)));
}

function candidates({ candidates, weights, traffic_note }, picked) {
  const total = PARTS.reduce((sum, part) => sum + weights[part], 0);
  const key = (part) => h("span.key", null, h(`i.${part}`), words(part));
  const legend = PARTS.map((part) => h("span.key", null, h(`i.${part}`), `${words(part)} ${percent(weights[part] / total)}`));
  return card("Candidates", h("span.legend", null, "Weights", legend), table([
    ["Peer", "grow", (one) => h("span.line.wrap", null, peerLink(one.peer), one.peer === picked && badge("Drawn", "info"))],
    ["Score", "", (one) => scoreBar(one, weights)],
    ...PARTS.map((part) => [key(part), "number.wide", (one) => one.parts[part].toFixed(2)]),
    ["Price", "number.wide", (one) => usd(one.cost_usd)],
    candidates.some((one) => one.in_flight) && ["In flight", "number.wide", (one) => one.in_flight],
    ["Traffic", "share.wide", (one) => meter(one.chance, percent(one.chance))],
  ], candidates), traffic_note && h("p.body.quiet.note", null, prose(traffic_note)));
}

function exclusions({ excluded }) {
  const element = card();
  const draw = (shown) =>
    redraw(element,
      h("header", null, h("h2", null, "Excluded"), h("p", null, plural(excluded.length, "peer"))),
      table([["Peer", "", (one) => peerLink(one.peer)], ["Reason", "text", (one) => message(sentence(one.reason))]], excluded.slice(0, shown)),
      more(shown, excluded.length, () => draw(shown + 100)));
  draw(10);
  return element;
}

/** `picked` is the peer that the first attempt went to, if there was one. */
export const decisionCards = (decision, picked) => [
  decision.candidates.length > 0 && candidates(decision, picked),
  decision.excluded.length > 0 && exclusions(decision),
  decision.matches.length > 0 && matches(decision),
];
