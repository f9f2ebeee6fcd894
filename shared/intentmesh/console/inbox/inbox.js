// The Inbox view: all that waits for a person, the most urgent kind first.

import { actionButton } from "../common/actions.js";
import { call, unrounded } from "../common/api.js";
import { h } from "../common/dom.js";
import { plural } from "../common/format.js";
import { live } from "../common/live.js";
import { link } from "../common/place.js";
import { badge, bareCard, button, card, empty, facts, heading, named, notice, peerLink, prose, skillLink, time } from "../common/widgets.js";
import { proposalsTable } from "../corrections/proposals.js";
import { settleButtons } from "../history/settle.js";
import { decisionButtons, diff, skillEntries } from "../peers/review.js";
import { showCount, sizeOf } from "./count.js";

const PAGE = 20;
const MOST = 100;

const item = (title, buttons, ...content) =>
  h("div.entry", null, h("div.line.wrap", null, title, h("span.line.wrap.push.decision", null, buttons)), content);

function heldCall(held, isOwn, after) {
  const decide = (label, approve, look, ask, done) =>
    actionButton(label, {
      key: `${label}:${held.id}`, about: held.intent, look, ask, done, after,
      change: () => call("POST", `v1/approvals/${held.id}`, { body: { approve } }),
    });
  const what = `${held.intent} for ${held.caller}`;
  const buttons = [
    decide("Approve", true, "small.primary", [`Run ${what}?`, "It is sent at once, and cannot be taken back.", "Run it"], `Approved ${what}.`),
    decide("Refuse", false, "small", [`Refuse ${what}?`, "Nothing runs, and its caller is told that it was refused.", "Refuse it"], `Refused ${what}.`),
  ];
  return item(
    [h("strong", null, skillLink(held.intent)), h("span.quiet", null, "for"), named(held.caller)],
    isOwn ? h("span.quiet", null, "You sent it, so another operator must decide.") : buttons,
    facts([
      ["Text", held.text],
      ["Payload", held.payload != null && h("pre", { tabindex: 0 }, JSON.stringify(held.payload, null, 2))],
      ["Goes to", held.peers.join(" or ")],
      ["Sent by", held.sent_by !== held.caller && held.sent_by],
      ["Waits", ["since ", time(held.held_at), ", until ", time(held.deadline)]],
    ]));
}

function peerToReview(review, after) {
  const { entry } = review;
  const state = entry.awaits_approval ? badge("New", "info") : badge(plural(entry.pending.length, "change"), "warn");
  return item([h("strong", null, peerLink(entry.id)), state], decisionButtons(entry, after, "small"),
    entry.notes.map((note) => notice("warn", prose(note))),
    entry.awaits_approval && [
      facts([
        ["Name", entry.name !== entry.id && entry.name],
        ["Address", [h("code", null, entry.command?.[0] ?? entry.url), ` ${entry.protocol}${entry.self_registered ? ", registered by itself" : ""}`]],
        ["Skills", !entry.skills.length && "None"],
      ]),
      entry.skills.length > 0 && h("div.offers", null, skillEntries(review)),
    ],
    entry.pending.length > 0 && diff(entry.pending));
}

const unknownOutcome = (detail, after) =>
  item(
    [h("strong", null, named(detail.intent ?? "No skill", link("history", { open: detail.id }))), h("span.quiet", null, "for"), named(detail.caller)],
    settleButtons(detail, after, "small"),
    facts([
      ["Began", time(detail.started_at)],
      ["Cause", prose(detail.attempts.at(-1)?.error ?? detail.error.message)],
      ["Ask", [detail.peer ?? "its peers", " about the key ", h("code", null, detail.peer_key)]],
    ]));

export default function inboxView({ signal }) {
  let limit = PAGE;
  const after = () => region.reload({ quietly: true });

  function showMore() {
    limit = MOST;
    region.reload();
  }

  function render(inbox) {
    const { count } = inbox;
    showCount(count);
    if (!count.total) {
      return bareCard(empty("Nothing waits for you", "Calls to approve, new and changed peers, unknown outcomes and corrections arrive here."));
    }
    function section(kind, title, note, content) {
      const [shown, size] = [inbox[kind].length, sizeOf(count[kind], count.more.includes(kind))];
      const isCut = shown < count[kind] || count.more.includes(kind);
      return shown > 0 && card([title, h("span.count", null, size)], note, content(inbox[kind]),
        isCut && h("footer", null, `${shown} of ${size}`, limit < MOST && button("Show more", showMore, "", { "data-key": kind })));
    }
    return [
      section("approvals", "Calls to approve", "Nothing has run yet",
        (calls) => calls.map((held) => heldCall(held, inbox.own_calls.includes(held.id), after))),
      section("unknowns", "Unknown outcomes", "They may have run", (calls) => calls.map((one) => unknownOutcome(one, after))),
      section("peers", "Peers to review", "Nothing here is in use until you approve it", (peers) => peers.map((one) => peerToReview(one, after))),
      section("corrections", "Corrections", "Nothing is learned until you accept it", (proposals) => proposalsTable(proposals, after)),
    ];
  }

  const load = () => call("GET", "v1/inbox", { query: { limit }, reviver: unrounded, signal });
  const region = live({ load, render, signal, polls: () => true });
  return [heading("Inbox", "What waits for a person?"), region.element];
}
