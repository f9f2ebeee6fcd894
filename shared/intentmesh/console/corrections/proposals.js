// The examples that callers have proposed. Corrections and the Inbox both list them.

import { actionButton } from "../common/actions.js";
import { call } from "../common/api.js";
import { h } from "../common/dom.js";
import { named, skillLink, table, time } from "../common/widgets.js";

export const correct = (verb, body) => () => call("POST", `v1/corrections/${verb}`, { body });

export const withWarning = (text, warning) => [text, warning && h("p.reason.warn", null, warning)];

export function proposalsTable(proposals, after) {
  const decide = (one, label, verb, done) =>
    actionButton(label, { key: `${verb}:${one.id}`, look: "small", change: correct(verb, { ids: [one.id] }), done, after });
  const choices = (one) => h("span.line", null,
    decide(one, "Accept", "accept", `It is now an example of ${one.intent}.`),
    decide(one, "Dismiss", "dismiss", "The proposal is dismissed."));
  return table([
    ["Request", "text", (one) => withWarning(one.text, one.warning)],
    ["Should go to", "wide", (one) => skillLink(one.intent)],
    ["Caller", "wide", (one) => named(one.caller)],
    ["Time", "quiet.wide", (one) => time(one.at)],
    [h("span.unseen", null, "Decision"), "wide.push", choices],
  ], proposals);
}
