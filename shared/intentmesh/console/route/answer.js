// What a request has come to: a result, a failure, a peer's question, or skills to choose from.

import { h } from "../common/dom.js";
import { moment, percent, usd } from "../common/format.js";
import { link } from "../common/place.js";
import { badge, button, effectBadge, notice, statusBadge, toneOf } from "../common/widgets.js";
import { timeline } from "../history/attempts.js";
import { message } from "./wording.js";

export const SHOWN_CHARS = 20_000;

export const questionIn = ({ result }) =>
  ["input-required", "auth-required"].includes(result?.state) && typeof result.question === "string" ? result.question || "…" : null;

function output(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return h(typeof value === "string" ? "pre.words" : "pre", { tabindex: 0 }, text.slice(0, SHOWN_CHARS), text.length > SHOWN_CHARS && "…");
}

function result(answer, streamed) {
  if (answer.status !== "ok") return streamed && [h("p.quiet", null, "It had sent this much, which is not a whole answer:"), output(streamed)];
  if (answer.result == null) return h("p.quiet", null, "It gave no result.");
  if (!streamed || typeof answer.result === "string") return output(answer.result);
  return [output(streamed), h("details", null, h("summary", null, "The whole result"), output(answer.result))];
}

function choices(answer, pick) {
  const choice = ({ intent, effect, confidence, description }) =>
    h("li", null,
      h("div", null,
        h("span.line.wrap", null, h("strong", null, intent), effectBadge(effect), h("span.quiet", null, `${percent(confidence)} sure`)),
        description && h("p.quiet", null, description)),
      button("Run", () => pick(intent), "", { "aria-label": `Run ${intent}`, "data-key": `run:${intent}` }));
  return h("ul.choices.last-turn", null, answer.choices.map(choice));
}

function replayNotice({ started_at, caller }) {
  const sent = started_at ? `This request was already sent at ${moment(started_at)}, as ${caller}.` : "This request was already sent.";
  return notice("info", `${sent} This is its answer: the work did not run again, and nothing was charged.`);
}

/** `earlier` is set for a request that was sent before. `streamed` is the text that came as it ran. */
export function answerParts(answer, { earlier, streamed, again, pick }) {
  const question = questionIn(answer);
  const replay = earlier ?? (answer.replayed && {});
  const settle = h("a", { href: link("history", { request_id: answer.request_id, status: "unknown" }) }, "Settle it in History.");
  const asksToConfirm = answer.status === "confirm";
  return [
    h("div.body.stack", null,
      h("div.line.wrap", null,
        question ? badge("Needs an answer", "warn") : statusBadge(answer.status),
        answer.peer && h("span", null,
          h("strong", null, answer.intent), " at ", h("strong", null, answer.peer), !replay && answer.cost_usd > 0 && `, for ${usd(answer.cost_usd)}`),
        (replay || answer.attempts.length > 0) && h("span.push.last-turn.again", null, button("Run it again", again))),
      answer.turn?.number > 1 && !asksToConfirm && h("p.quiet", null, message(answer.turn.reason)),
      replay && replayNotice(replay),
      answer.error && notice(toneOf(answer.status), message(answer.error.message), answer.status === "unknown" && [" ", settle]),
      answer.choices && choices(answer, pick),
      question ? notice("warn", "The work is not done. The peer asks: ", h("strong", null, question)) : result(answer, streamed),
      answer.unhandled && notice("warn",
        `Only a part of this was handled. Ask for ${answer.unhandled.map(({ text }) => `“${text}”`).join(" and ")} separately.`)),
    // One attempt that succeeded in a later turn would only repeat the line above.
    answer.attempts.length > (answer.turn?.number > 1 ? 1 : 0) && timeline(answer.attempts),
  ];
}
