// One request that has been sent: its output as it arrives, a way to cancel it, and then its answer.

import { call } from "../common/api.js";
import { fill, h, redraw } from "../common/dom.js";
import { duration, percent } from "../common/format.js";
import { link } from "../common/place.js";
import { toast } from "../common/toast.js";
import { badge, button, card, meter, notice } from "../common/widgets.js";
import { SHOWN_CHARS, answerParts } from "./answer.js";
import { delegationEvents, isUnfinished } from "./events.js";
import { message } from "./wording.js";

const NOT_ARRIVED = "The request has not reached the mesh. It is safe to send it again.";
const FORGOTTEN = "The mesh has no record of this request. It never arrived, or it is older than history.";

/** The parts that show work while it runs, and `show(event)` to bring them up to date. */
function runningParts(cancel) {
  const state = h("span", null, badge("Waiting", "info"));
  const status = h("span", { role: "status" }, "Nothing has been heard of it yet.");
  const warning = h("div");
  const progress = h("div", null, h("span.progress"));
  const text = h("pre.words", { tabindex: 0, hidden: true });
  const handlers = {
    attempt({ intent, peer }) {
      fill(state, badge("Running", "info"));
      fill(status, h("strong", null, intent), " at ", h("strong", null, peer));
    },
    progress: ({ message: said, fraction }) =>
      fill(progress, said && h("p.quiet", null, said), fraction == null ? h("span.progress") : meter(fraction, percent(fraction))),
    delta(piece) {
      const isAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 8;
      text.hidden = false;
      text.append(piece.text);
      if (isAtEnd) text.scrollTop = text.scrollHeight;
    },
    answer({ awaits_approval, intent, peer }) {
      if (awaits_approval) fill(status, "It waits for an operator’s approval, in the ", h("a", { href: link("inbox") }, "Inbox"), ".");
      else if (peer) handlers.attempt({ intent, peer });
    },
    lost: () => fill(warning, notice("warn", "The connection to the mesh is lost. The work may go on, and will show here once the mesh answers.")),
  };
  let chars = 0;
  return {
    element: h("div.body.stack.running", null,
      h("div.line.wrap", null, state, status, h("span.push", null, button("Cancel it", cancel))),
      warning, text, progress),
    streamed: () => text.textContent,
    show({ name, data }) {
      fill(warning);
      if (name === "delta" && chars > SHOWN_CHARS) return;
      chars += data?.text?.length ?? 0;
      handlers[name]?.(data);
    },
  };
}

/**
 * Send `body`, or with none follow what was sent as `requestId`. Returns the turn's `element`, and
 * `ended`: a promise of its answer, or of null if there is none.
 */
export function turnCard({ requestId, caller, earlier, body, signal, again, pick }) {
  const note = h("span");
  const content = h("div");
  const element = card("Answer", note, content);

  /** The answer itself comes on the stream. */
  const cancel = () =>
    call("POST", `v1/delegations/${encodeURIComponent(requestId)}/cancel`, { query: { caller } })
      .catch((error) => toast(error.http === 404 ? "It has not reached the mesh yet. Try again." : error.message, "bad"));

  async function watch() {
    const running = runningParts(cancel);
    fill(content, earlier && h("div.body", null, notice("info", "This request was already sent, and does not run again.")), running.element);
    const began = performance.now();
    const ticking = body && setInterval(() => fill(note, duration(performance.now() - began)), 100);
    try {
      for await (const event of delegationEvents({ requestId, caller, body, signal })) {
        const answer = event.name === "answer" && event.data;
        if (answer) requestId = answer.request_id;
        if (!answer || isUnfinished(answer)) running.show(event);
        else {
          fill(note, h("a", { href: link("history", { request_id: requestId }) }, "See it in History"));
          redraw(content, answerParts(answer, { earlier, streamed: running.streamed(), again, pick }));
          return answer;
        }
      }
    } catch (error) {
      fill(note);
      fill(content, h("div.body", null, notice("bad", message(error.http !== 404 ? error.message : body ? NOT_ARRIVED : FORGOTTEN))));
    } finally {
      clearInterval(ticking);
    }
    return null;
  }

  return { element, ended: watch() };
}
