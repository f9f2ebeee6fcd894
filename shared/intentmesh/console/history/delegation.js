// One past delegation: its outcome, its attempts, and the decision as it was made then.

import { act } from "../common/actions.js";
import { call } from "../common/api.js";
import { confirm } from "../common/dialogs.js";
import { h } from "../common/dom.js";
import { duration, plural, usd } from "../common/format.js";
import { link } from "../common/place.js";
import { bareCard, button, card, facts, notice, peerLink, prose, statusBadge, time, toneOf } from "../common/widgets.js";
import { decisionCards } from "../route/decision.js";
import { timeline } from "./attempts.js";

const SETTLING = [
  [true, "It ran", "Settle as done?", "Its key will answer `ok` with no result, and the work will not run again under it.", "Settle as done"],
  [false, "It did not run", "Settle as not done?", "Its key is freed. If the work did run, sending it again will run it twice.", "Settle as not done"],
];

function settlement(detail, reload) {
  const choice = ([done, label, question, consequence, yes]) =>
    button(label, async () => {
      if (!(await confirm(question, consequence, yes))) return;
      act(() => call("POST", `v1/history/${detail.id}/settle`, { body: { done } }), "Settled.", reload);
    });
  return notice("warn",
    h("h3", null, "Did it run?"),
    h("p", null, `Ask ${detail.peer ?? "the peers that offer this skill"} about the key `, h("code", null, detail.peer_key), ", then record what you found."),
    h("div.line.wrap", null, SETTLING.map(choice)));
}

function contents(detail) {
  if (!detail.payloads) {
    return h("p.quiet", null, prose("Text, payloads and results are hidden. Set `history.payloads: true` to show them."));
  }
  const parts = [["Text", detail.text], ["Payload", detail.payload], ["Result", detail.result]].filter(([, text]) => text);
  const part = ([title, text]) => h("div", null, h("h3", null, title), h("pre", { tabindex: 0 }, text));
  return parts.length > 0 && card("Contents", null, h("div.body.stack", null, parts.map(part)));
}

export function delegationPanel(detail, reload) {
  const { callback, decision, attempts } = detail;
  const filter = (name, value, text = value) => h("a", { href: link("history", { [name]: value }) }, text);
  const took = detail.finished_at && attempts.length > 0 && !detail.settled_by && Date.parse(detail.finished_at) - Date.parse(detail.started_at);
  return [
    detail.status === "unknown" && settlement(detail, reload),
    bareCard(h("div.body", null, facts([
      ["Outcome", [statusBadge(detail.status), detail.settled_by && ` settled by ${detail.settled_by}`]],
      ["Cause", detail.error && h(`span.cause.${toneOf(detail.status)}`, null, prose(detail.error.message))],
      ["Caller", filter("caller", detail.caller)],
      ["Peer", detail.peer && peerLink(detail.peer)],
      ["Began", [time(detail.started_at), took ? `, and took ${duration(took)}` : ""]],
      ["Deadline", !detail.finished_at && time(detail.deadline)],
      ["Cost", usd(detail.cost_usd)],
      ["Request", h("code", null, detail.request_id)],
      ["Trace", filter("trace", detail.trace_id, h("code", null, detail.trace_id))],
      ["Peer’s key", h("code", null, detail.peer_key)],
      ["Chain", [[...detail.chain, detail.peer].filter(Boolean).join(" → "), " · ", filter("root", detail.root, "See the whole tree")]],
      ["Callback", callback && `${callback.origin}: ${callback.state}, ${plural(callback.tries, "attempt")}`],
    ]))),
    attempts.length > 0 && card("Attempts", null, timeline(attempts)),
    decision && [
      h("div.divider", null, h("h3", null, "The decision, as it was made then"), decision.reason && h("p.quiet", null, prose(decision.reason))),
      decisionCards(decision, attempts[0]?.peer),
    ],
    contents(detail),
  ];
}
