// The Route view: who would get a request, and why.

import { call, get } from "../common/api.js";
import { fill, h } from "../common/dom.js";
import { moment, percent, plural, sentence } from "../common/format.js";
import { loading } from "../common/live.js";
import { link, visit } from "../common/place.js";
import { bareCard, button, empty, heading, notice } from "../common/widgets.js";
import { decisionCards } from "./decision.js";
import { envelopeText, requestForm } from "./form.js";
import { conversation } from "./send.js";
import { message } from "./wording.js";

const NO_PEER = [undefined, "no_match", "no_peer_available"];
const FRESH_MS = 10_000; // an older explanation is made again before its request is sent

const canSend = ({ candidates, confirm, refusal }) => !refusal && (candidates.length > 0 || confirm);

function headline({ decision, intent, candidates, confirm, refusal }) {
  const skill = h("strong", null, intent);
  if (!NO_PEER.includes(refusal?.code)) return "This request would be refused.";
  if (decision === "local") return [skill, " is the sender’s own skill, so it would do the work itself."];
  if (decision === "none" && intent) return ["No peer can take ", skill, " now."];
  if (decision === "none") return confirm ? "One of a few skills may fit." : "No skill fits this request.";
  const [first, second] = candidates.toSorted((a, b) => b.chance - a.chance);
  if (first.chance === 1) return [skill, " would go to ", h("strong", null, first.peer), "."];
  const shared = [skill, ` would be shared among ${plural(candidates.length, "peer")}.`];
  return percent(first.chance) === percent(second.chance) ? shared : [shared, " ", h("strong", null, first.peer), ` gets most: ${percent(first.chance)}.`];
}

function verdict(decision, send) {
  const { confirm, needs_approval, reason, refusal } = decision;
  return h(`div.verdict.${decision.decision === "none" || confirm || refusal ? "warn" : "info"}`, { role: "status" },
    h("div", null,
      h("p", null, headline(decision),
        confirm && " The caller would be asked to confirm first.",
        needs_approval && !refusal && " It would wait for an operator’s approval."),
      reason && h("p.quiet", null, message(sentence(reason.replace(/^Nothing ran: | Nothing was sent\./g, "")))),
      h("p.quiet", null, `As of ${moment(Date.now())}.`)),
    canSend(decision) && button("Send it", send, "primary"));
}

export default function routeView({ params, overview, signal }) {
  const result = h("div.stack");
  const form = requestForm({ params, overview, onExplain: explain, onEdit: markIfEdited });
  const notSent = notice("warn", "The request is now for another skill, so it has not been sent.");
  const address = () => link("route", form.params());
  let shown = null; // the `address` that was explained last, `at` what time, its `request`, `decision` and `turns`
  let leaving = new AbortController();

  function markIfEdited() {
    result.classList.toggle("stale", Boolean(shown) && shown.address !== address());
  }

  /** Resolves to what is then `shown`, or to null if a later request has taken its place. */
  async function explain({ isInAddress = false } = {}) {
    const isSame = shown?.address === address();
    if (!isSame) {
      leaving.abort();
      leaving = new AbortController();
      if (!isInAddress) visit(address());
    }
    const mine = (shown = { address: address(), at: Date.now(), turns: isSame && shown.turns });
    const ends = AbortSignal.any([signal, leaving.signal]);
    markIfEdited();
    fill(result, loading());
    let content;
    try {
      mine.request = form.request();
      mine.decision = await call("POST", "v1/route", { body: envelopeText(mine.request), signal: ends });
      if (mine !== shown) return null;
      const { skill, degraded } = mine.decision;
      form.showInputs(skill?.intent, skill?.input_schema);
      mine.turns ||= conversation({ operator: overview.operator, signal: ends, resend: send, onAnswer });
      content = [
        verdict(mine.decision, send),
        degraded && notice("warn", "Matched without the semantic stage: ", degraded),
        mine.turns.element,
        decisionCards(mine.decision),
      ];
    } catch (error) {
      content = notice("bad", message(error.message));
    }
    if (mine !== shown) return null;
    fill(result, content);
    return mine;
  }

  function onAnswer({ intent, input_schema }) {
    if (input_schema) form.showInputs(intent, input_schema);
  }

  /** What is on screen is what is sent. An edited or old request is explained first, and must keep its skill. */
  async function send(changes = {}) {
    const before = shown;
    if (before.address !== address() || Date.now() - before.at > FRESH_MS) {
      if (!form.element.reportValidity()) return;
      const decision = (await explain())?.decision;
      if (!decision || !canSend(decision)) return;
      const isOffered = !changes.intent || [decision, ...(decision.choices ?? [])].some(({ intent }) => intent === changes.intent);
      if (decision.intent !== before.decision.intent || !isOffered) return result.prepend(notSent);
    }
    notSent.remove();
    shown.turns.send(shown.request, changes);
  }

  /** A skill's id alone gives its peer nothing to work on, so its first example is tried. */
  async function firstExample(intent) {
    const { candidates } = await call("POST", "v1/route", { body: { intent }, signal });
    if (!candidates.length) return null;
    const peer = await get(`v1/peers/${encodeURIComponent(candidates[0].peer)}`, {}, signal);
    return peer.skills.find(({ id }) => id === intent)?.examples[0];
  }

  const example = (skill) => button(skill, async () => {
    form.write((await firstExample(skill).catch(() => null)) ?? skill);
    if (!signal.aborted) explain();
  }, "small");
  fill(result, bareCard(overview.skills.length
    ? empty("Try a request", "Explaining is a dry run: nothing is sent and nothing is charged.", h("div.line.wrap", null, overview.skills.slice(0, 6).map(example)))
    : empty("No skills yet", "Add a peer with a skill, and requests can be routed to it.", h("a.button", { href: link("peers") }, "Go to Peers"))));
  if (params.intent) explain({ isInAddress: true });

  return [heading("Route", "Who would get a request, and why?"), form.element, result];
}
