// Sending a request from the Route view, and its answer.

import { call, unrounded } from "../common/api.js";
import { confirm } from "../common/dialogs.js";
import { fill, h, redraw } from "../common/dom.js";
import { duration, usd } from "../common/format.js";
import { link } from "../common/place.js";
import { badge, button, card, notice, prose, statusBadge, toneOf } from "../common/widgets.js";
import { timeline } from "../history/attempts.js";

const SHOWN_CHARS = 20_000;

// A request keeps its key while the page is open, so sending it twice runs it once.
const keys = new Map();

const newKey = () => `console-${crypto.getRandomValues(new BigUint64Array(2)).join("")}`;

function answerCard(answer, again, pick) {
  const result = JSON.stringify(answer.result, null, 2);
  const asks = ["input-required", "auth-required"].includes(answer.result?.state) && typeof answer.result.question === "string";
  const history = h("a", { href: link("history", { request_id: answer.request_id }) }, "See it in History");
  return card("Answer", history,
    h("div.body.stack", null,
      h("div.line.wrap", null,
        asks ? badge("Needs an answer", "warn") : statusBadge(answer.status),
        answer.peer && h("span", null, "from ", h("strong", null, answer.peer), ` for ${usd(answer.cost_usd)}`),
        !answer.choices && h("span.push", null, button("Run it again", again))),
      answer.replayed && notice("info", "This is the stored answer. The work did not run again."),
      asks && notice("warn",
        h("p", null, "The work is not done. The peer asks: ", h("strong", null, answer.result.question)),
        h("p", null, "Answer with ", h("code", null, `intentmesh delegate --follows ${answer.request_id} TEXT`), ".")),
      answer.error && notice(toneOf(answer.status), prose(answer.error.message)),
      answer.choices && h("div.line.wrap", null,
        answer.choices.map((choice) => button(`Run ${choice.intent} (${choice.effect})`, () => pick(choice.intent)))),
      answer.awaits_approval && notice("info", "It awaits an operator's approval. ", h("code", null, "intentmesh approvals"), " lists it."),
      answer.result != null && h("pre", { tabindex: 0 }, result.slice(0, SHOWN_CHARS), result.length > SHOWN_CHARS && "…")),
    answer.attempts.length > 0 && timeline(answer.attempts));
}

/** `send(request)` takes an envelope as JSON text, and shows what becomes of it in `element`. */
export function sender() {
  const element = h("div.answer");
  let sending = false;

  async function again(request) {
    if (!(await confirm("Run it again?", "It gets a new key, so a peer may do the work and charge for it again.", "Run again"))) return;
    keys.delete(request);
    send(request);
  }

  async function send(request) {
    if (sending) return;
    sending = true;
    if (!keys.has(request)) keys.set(request, newKey());
    const began = performance.now();
    const clock = h("span");
    const ticking = setInterval(() => fill(clock, duration(performance.now() - began)), 100);
    fill(element, card("Answer", clock, h("div.body", { role: "status" }, "Waiting for a peer…", h("span.progress"))));
    try {
      const body = `{"idempotency_key": "${keys.get(request)}", ${request.slice(1)}`;
      const answer = await call("POST", "v1/delegate", { body, reviver: unrounded, timeoutMs: null }).catch((error) => {
        if (error.answer?.request_id) return error.answer;
        throw error;
      });
      const pick = (intent) => send(`${request.slice(0, -1)}, "intent": ${JSON.stringify(intent)}}`);
      redraw(element, answerCard(answer, () => again(request), pick));
    } catch (error) {
      fill(element, notice("bad", prose(error.message), " Sending it again is safe: it keeps its key."));
    }
    clearInterval(ticking);
    sending = false;
  }

  return { element, send };
}
