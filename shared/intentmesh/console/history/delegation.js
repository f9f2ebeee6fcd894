// One delegation: its outcome, its attempts, and the decision as it was made then.

import { actionButton } from "../common/actions.js";
import { call } from "../common/api.js";
import { h } from "../common/dom.js";
import { duration, plural, usd } from "../common/format.js";
import { link } from "../common/place.js";
import { bareCard, card, facts, notice, peerLink, prose, time, toneOf } from "../common/widgets.js";
import { decisionCards } from "../route/decision.js";
import { message } from "../route/wording.js";
import { timeline } from "./attempts.js";
import { stateBadge } from "./labels.js";
import { settleButtons } from "./settle.js";

const settlement = (detail, reload) =>
  notice("warn",
    h("h3", null, "Did it run?"),
    h("p", null, `Ask ${detail.peer ?? "the peers that offer this skill"} about the key `, h("code", null, detail.peer_key), ", then record what you found."),
    h("div.line.wrap", null, settleButtons(detail, reload)));

/** Its output is not followed here: that would show what history may hide, and end its failover. */
const underWay = ({ id, request_id, caller, awaits_approval, attempts }, reload) =>
  notice("info",
    h("span.line.wrap", null,
      awaits_approval
        ? h("span", null, "It waits for an operator’s approval, in the ", h("a", { href: link("inbox") }, "Inbox"), ".")
        : attempts.length ? "It has not ended yet." : "It has not reached a peer yet.",
      h("span.push", null, actionButton("Cancel it", {
        key: `cancel:${id}`,
        ask: ["Cancel this call?", "What a peer has done by now is not undone, and is charged.", "Cancel the call"],
        change: () => call("POST", `v1/delegations/${encodeURIComponent(request_id)}/cancel`, { query: { caller } }),
        done: ({ started }) => (started ? "Cancelled. It had started." : "Cancelled before it started."),
        after: reload,
      }))));

function contents(detail) {
  if (!detail.payloads) {
    return h("p.quiet", null, prose("Text, payloads and results are hidden. Set `history.payloads: true` to show them."));
  }
  const parts = [["Text", detail.text], ["Payload", detail.payload], ["Result", detail.result]].filter(([, text]) => text);
  const part = ([title, text]) => h("div", null, h("h3", null, title), h("pre", { tabindex: 0 }, text));
  return parts.length > 0 && card("Contents", null, h("div.body.stack", null, parts.map(part)));
}

export function delegationPanel(detail, reload) {
  const { callback, decision, attempts, turn } = detail;
  const filter = (name, value, text = value) => h("a", { href: link("history", { [name]: value }) }, text);
  const cause = (error, status) => error && h(`span.cause.${toneOf(status)}`, null, message(error.message));
  const took = detail.duration_ms == null ? detail.finished_at && ". Nobody saw it end." : `, and took ${duration(detail.duration_ms)}`;
  return [
    detail.status === "unknown" && settlement(detail, reload),
    !detail.finished_at && underWay(detail, reload),
    bareCard(h("div.body", null, facts([
      ["Outcome", [
        stateBadge(detail),
        detail.settled_by && [` settled by ${detail.settled_by} at `, time(detail.finished_at)],
      ]],
      ["Cause", cause(detail.error, detail.status)],
      ["Was unknown", cause(detail.unsettled_error, "unknown")],
      ["Caller", filter("caller", detail.caller)],
      ["Peer", detail.peer && peerLink(detail.peer)],
      ["Began", [time(detail.started_at), took]],
      ["Deadline", !detail.finished_at && time(detail.deadline)],
      ["Cost", usd(detail.cost_usd)],
      ["Request", h("code", null, detail.request_id)],
      ["Trace", filter("trace", detail.trace_id, h("code", null, detail.trace_id))],
      ["Peer’s key", h("code", null, detail.peer_key)],
      ["Chain", [[...detail.chain, detail.peer].filter(Boolean).join(" → "), " · ", filter("root", detail.root, "See the whole tree")]],
      ["Thread", turn && [
        `Turn ${turn.number}. `, message(turn.reason), " ",
        h("a", { href: link("history", { conversation: turn.conversation_id, caller: detail.caller }) }, "Read the conversation"),
      ]],
      ["Callback", callback && `${callback.origin}: ${callback.state}, ${plural(callback.tries, "attempt")}`],
    ]))),
    attempts.length > 0 && card("Attempts", null, timeline(attempts)),
    decision && [
      h("div.divider", null, h("h3", null, "The decision, as it was made then"), decision.reason && h("p.quiet", null, message(decision.reason))),
      decisionCards(decision, attempts[0]?.peer),
    ],
    contents(detail),
  ];
}
