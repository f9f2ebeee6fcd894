// What an operator must see of a peer before approving it or its changes, and that decision.

import { actionButton } from "../common/actions.js";
import { call } from "../common/api.js";
import { h } from "../common/dom.js";
import { percent, plural, usd } from "../common/format.js";
import { badge, chip, effectBadge, facts, skillLink } from "../common/widgets.js";

export const changePeer = (id, method, path, body) => () => call(method, `v1/peers/${encodeURIComponent(id)}${path}`, { body });

export const chips = (texts) => texts.length > 0 && h("span.line.wrap.chips", null, texts.map(chip));

export const quotes = (texts) => texts.length > 0 && h("ul.quotes", null, texts.map((text) => h("li", null, text)));

/** One skill, with all that decides which requests it gets. */
function skillEntry(skill, { entry, effects, shared }) {
  const others = shared[skill.id];
  return h("div.entry", null,
    h("div.line.wrap", null,
      h("strong", null, skillLink(skill.id)), effectBadge(effects[skill.id]), skill.approval && badge("Needs approval", "info"),
      h("span.push", null, usd(skill.cost_usd))),
    skill.description && h("p", null, skill.description),
    facts([
      ["Traffic", others > 0 && `Shared with ${plural(others, "other peer")}`],
      ["Keywords", chips(skill.keywords)],
      ["Examples", quotes(skill.examples)],
      ["Tags", chips([...skill.tags, ...skill.input_types])],
      ["Quality", skill.quality != null && percent(skill.quality)],
      ["Repeatable", skill.idempotent && "Safe to run twice"],
      ["Its own name", skill.remote_id && h("code", null, skill.remote_id)],
      ["Input", skill.input_schema && h("details", { "data-key": `schema:${entry.id}:${skill.id}` },
        h("summary", null, "Schema"), h("pre", { tabindex: 0 }, JSON.stringify(skill.input_schema, null, 2)))],
    ]));
}

export const skillEntries = (review) => review.entry.skills.map((skill) => skillEntry(skill, review));

export const diff = (pending) =>
  h("div.diff", null, pending.map(({ path, before, after }) => [
    h("p.quiet", null, h("code.bare", null, path.replace(/^skills\./, ""))),
    before != null && h("del.bad", null, before),
    h("ins.good", null, after),
  ]));

/** Approve and Reject. Each covers only the revision that is on screen. */
export function decisionButtons({ id, revision, awaits_approval: isNew }, after, look = "") {
  const undo = isNew && changePeer(id, "PATCH", "", { trust: "unverified" });
  const decide = (label, verb, done, emphasis) =>
    actionButton(label, {
      key: `${verb}-${revision}:${id}`, about: id, look: `${look}.${emphasis}`, change: changePeer(id, "POST", `/${verb}`, { revision }), done, after, undo,
    });
  return [
    decide("Approve", "approve", isNew ? `${id} is approved, and gets work.` : `The changes of ${id} are in use.`, "primary"),
    decide("Reject", "reject", isNew ? `${id} is denied.` : `${id} keeps its approved skills.`, ""),
  ];
}
