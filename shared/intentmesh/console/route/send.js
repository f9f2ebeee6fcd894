// Sending the request that was explained, and going on with it as a conversation.
//
// The mesh gives each request its key, and says if it has been sent before. Such a request is never
// sent again without a question: its earlier answer is shown.

import { call } from "../common/api.js";
import { confirm } from "../common/dialogs.js";
import { fill, h } from "../common/dom.js";
import { keep, kept } from "../common/place.js";
import { toast } from "../common/toast.js";
import { field } from "../common/widgets.js";
import { questionIn } from "./answer.js";
import { envelopeText } from "./form.js";
import { schemaFields } from "./schema.js";
import { turnCard } from "./turn.js";

const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16).padStart(8, "0")).join("");

function askToRunAgain(status) {
  const consequence = status === "unknown"
    ? "Nobody knows yet whether it ran. If it did, the work is done and charged a second time."
    : "A peer will do the work, and charge for it, a second time.";
  return confirm("Run it again?", consequence, "Run again");
}

/** A form for the next turn. If the peer has asked for a form to be filled in, it has those fields. */
function replyForm(answer, onReply) {
  const asks = questionIn(answer);
  const payload = { value: "" };
  const requests = Object.values((asks && answer.result.input_requests) || {});
  const inputs = requests.length === 1 && schemaFields(requests[0]?.params?.requestedSchema, payload);
  const text = h("input", { required: true, autocomplete: "off", placeholder: asks ? "" : "Go on with the conversation" });
  function submit(event) {
    event.preventDefault();
    onReply(inputs ? { payload: payload.value || "{}" } : { text: text.value.trim() });
  }
  return h("form.card.reply", { onsubmit: submit },
    inputs?.element,
    h("div.fields", null, !inputs && field(asks ? "Your answer" : "Next message", text), h("button.button.push", null, "Reply")));
}

/**
 * The turns of one conversation, in `element`. They come back after a reload.
 *
 * `send(request)` starts it anew. To run the first request again or pick its skill, it calls
 * `resend({ intent, replace })`, since that request may have been edited. `onAnswer` gets each answer.
 */
export function conversation({ operator, signal, resend, onAnswer }) {
  const cards = h("div.turns");
  const next = h("div");
  const turns = []; // each has what was `sent`, its `element`, and an AbortController to `stop` it
  let isAsking = false;

  /** Show what was `sent` as the turn at `place`, and drop any from there on. */
  async function show(place, sent, body) {
    for (const { element, stop } of turns.splice(place)) {
      stop.abort();
      element.remove();
    }
    const stop = new AbortController();
    const repeat = (changes) => (place ? send(sent.request, changes, place) : resend(changes));
    const { element, ended } = turnCard({
      ...sent,
      body,
      signal: AbortSignal.any([signal, stop.signal]),
      again: async () => (await askToRunAgain((await ended).status)) && repeat({ intent: sent.picked, replace: sent.key }),
      pick: (intent) => repeat({ intent }),
    });
    const said = place > 0 && h("p.said", null, sent.request.text ?? sent.request.payload);
    const turn = { sent, stop, element: h("div.turn", null, said, element) };
    turns.push(turn);
    cards.append(turn.element);
    keep(turns.map((one) => one.sent));
    const hadFocus = next.contains(document.activeElement);
    fill(next);
    if (body) turn.element.scrollIntoView({ block: "nearest" });

    const answer = await ended;
    if (!answer || turn !== turns.at(-1)) return;
    if (!place) onAnswer(answer);
    if (!place && answer.status !== "ok") return;
    const { max_cost_usd, classification } = turns[0].sent.request;
    const sender = sent.caller === operator ? null : sent.caller;
    const settings = { max_cost_usd, classification, sender, conversation_id: sent.conversation };
    fill(next, replyForm(answer, (reply) => send({ ...settings, ...reply }, {}, place + 1)));
    if (hadFocus) next.querySelector("input, select, textarea").focus();
  }

  /** `intent` picks a skill for the request's text. `replace` is the key of the run to repeat. */
  async function send(request, { intent, replace } = {}, place = 0) {
    if (isAsking) return;
    isAsking = true;
    const whole = intent ? { ...request, intent } : request;
    const given = await call("POST", "v1/keys", { body: envelopeText(whole), query: { replace }, signal })
      .catch((error) => signal.aborted || toast(`${error.message} Nothing was sent.`, "bad"));
    isAsking = false;
    if (signal.aborted || !given?.idempotency_key) return;
    const { idempotency_key: key, conversation_id, earlier } = given;
    const requestId = earlier?.request_id ?? newId();
    const caller = earlier?.caller ?? request.sender ?? operator;
    const body = !earlier && envelopeText({ ...whole, idempotency_key: key, request_id: requestId, conversation_id });
    show(place, { request, picked: intent, key, conversation: conversation_id, requestId, caller, earlier }, body);
  }

  (kept() ?? []).forEach((sent, place) => show(place, sent));
  return { element: h("div.answer", null, cards, next), send };
}
