// The Route view: who would get a request, and why.

import { call, get } from "../common/api.js";
import { fill, h } from "../common/dom.js";
import { percent, plural } from "../common/format.js";
import { loading } from "../common/live.js";
import { bareCard, button, empty, field, heading, notice, prose, select } from "../common/widgets.js";
import { decisionCards } from "./decision.js";
import { sender } from "./send.js";

const CLASSES = ["public", "internal", "confidential", "restricted"];

function verdict({ decision, intent, candidates, reason, confirm }, send) {
  const skill = h("strong", null, intent);
  const likeliest = candidates.toSorted((a, b) => b.chance - a.chance)[0];
  const text = {
    local: () => [skill, " is the sender’s own skill, so it would do the work itself."],
    none: () => (intent ? ["No peer can take ", skill, " now."] : confirm ? "One of a few skills may fit." : "No skill fits this request."),
    peer: () =>
      likeliest.chance === 1
        ? [skill, " would go to ", h("strong", null, likeliest.peer), "."]
        : [skill, ` would be shared among ${plural(candidates.length, "peer")}. `,
           h("strong", null, likeliest.peer), ` gets most: ${percent(likeliest.chance)}.`],
  }[decision]();
  return h(`div.verdict.${decision === "none" || confirm ? "warn" : "info"}`, { role: "status" },
    h("div", null, h("p", null, text, confirm && " The caller would be asked to confirm first."), reason && h("p.quiet", null, prose(reason))),
    (candidates.length > 0 || confirm) && button("Send it", send, "primary"));
}

export default function routeView({ params, overview, signal }) {
  const skills = new Set(overview.skills);
  const need = h("input", {
    required: true, list: "skills", autocomplete: "off", value: params.intent, "data-search": true,
    placeholder: "A skill’s id, or the request in plain words",
  });
  const budget = h("input", { type: "number", min: 0, step: "any", inputmode: "decimal", placeholder: "No limit" });
  const payload = h("textarea", { rows: 3, spellcheck: "false", placeholder: '{"to": "fr"}' });
  const caller = select([["", `${overview.operator} (you)`], ...overview.callers.filter((id) => id !== overview.operator).map((id) => [id, id])], "");
  const classification = select(CLASSES.map((name) => [name, name]), "internal");
  const options = h("details", null, h("summary", null, "Payload, sender and classification"),
    h("div.fields", null, field("Payload (JSON)", payload), field("Send as", caller), field("Classification", classification)));
  const result = h("div.stack");
  let turn = 0;
  let stale = false;

  /** The payload goes as it was typed, since parsing it here would round long numbers. */
  function request() {
    const typed = need.value.trim();
    const envelope = JSON.stringify({
      [skills.has(typed) ? "intent" : "text"]: typed,
      max_cost_usd: budget.value ? budget.valueAsNumber : null,
      sender: caller.value || null,
      classification: classification.value,
    });
    if (!payload.value.trim()) return envelope;
    try {
      JSON.parse(payload.value);
    } catch (error) {
      options.open = true;
      throw new Error(`The payload is not JSON. ${error.message}`);
    }
    return `${envelope.slice(0, -1)}, "payload": ${payload.value}}`;
  }

  async function explain(event) {
    event?.preventDefault();
    const mine = ++turn;
    stale = false;
    fill(result, loading());
    let content;
    try {
      const body = request();
      const decision = await call("POST", "v1/route", { body, signal });
      const answers = sender(); // its own, so an earlier request's answer never shows under this one
      content = [
        // What is on screen is what is sent. An edit since then is explained first.
        verdict(decision, () => (stale ? explain() : answers.send(body))),
        decision.degraded && notice("warn", "Matched without the semantic stage: ", decision.degraded),
        answers.element,
        decisionCards(decision),
      ];
    } catch (error) {
      content = notice("bad", prose(error.message));
    }
    if (mine !== turn) return;
    fill(result, content);
    markIfStale();
  }

  function markIfStale() {
    result.classList.toggle("stale", stale && turn > 0);
    if (stale) result.querySelector(".verdict button")?.replaceChildren("Explain again");
  }

  function edited() {
    stale = true;
    markIfStale();
  }

  /** A skill's id alone gives its peer nothing to work on, so its first example is tried. */
  async function firstExample(intent) {
    const { candidates } = await call("POST", "v1/route", { body: { intent }, signal });
    if (!candidates.length) return null;
    const peer = await get(`v1/peers/${encodeURIComponent(candidates[0].peer)}`, {}, signal);
    return peer.skills.find(({ id }) => id === intent)?.examples[0];
  }

  const example = (skill) => button(skill, async () => {
    need.value = (await firstExample(skill).catch(() => null)) ?? skill;
    explain();
  }, "small");
  fill(result, bareCard(skills.size
    ? empty("Try a request", "Explaining is a dry run: nothing is sent and nothing is charged.", h("div.line.wrap", null, overview.skills.slice(0, 6).map(example)))
    : empty("No skills yet", "Add a peer with a skill to `mesh.yaml`, and requests can be routed to it.")));
  if (params.intent) explain();

  return [
    heading("Route", "Who would get a request, and why?"),
    h("form.card.ask", { onsubmit: explain, oninput: edited },
      h("div.fields", null, field("Capability or sentence", need), field("Budget (USD)", budget), h("button.button.primary", null, "Explain")),
      options,
      h("datalist", { id: "skills" }, overview.skills.slice(0, 2000).map((value) => h("option", { value })))),
    result,
  ];
}
