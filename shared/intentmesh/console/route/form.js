// The request that is being written: its fields, and the envelope that they stand for.

import { fill, h } from "../common/dom.js";
import { field, select } from "../common/widgets.js";
import { schemaFields } from "./schema.js";

const CLASSES = ["public", "internal", "confidential", "restricted"];
const USUAL_CLASS = "internal";

/** An envelope's JSON. Its `payload` is text and goes as it is, as parsing would round long numbers. */
export function envelopeText({ payload, ...fields }) {
  const text = JSON.stringify(fields);
  return payload ? `${text.slice(0, -1)}, "payload": ${payload}}` : text;
}

/** `params` are the first values, named as in the address. */
export function requestForm({ params, overview, onExplain, onEdit }) {
  const skills = new Set(overview.skills);
  const others = [...new Set([...overview.callers, params.sender])].filter((id) => id && id !== overview.operator);
  const need = h("input", {
    required: true, list: "skills", autocomplete: "off", value: params.intent, "data-search": true,
    placeholder: "A skill’s id, or the request in plain words",
  });
  const budget = h("input", { type: "number", min: 0, step: "any", inputmode: "decimal", placeholder: "No limit", value: params.budget });
  const payload = h("textarea", { rows: 3, spellcheck: "false", placeholder: '{"to": "fr"}', oninput: () => inputs?.read() }, params.payload);
  const sender = select([["", `${overview.operator} (you)`], ...others.map((id) => [id, id])], params.sender ?? "");
  const classification = select(CLASSES.map((name) => [name, name]), params.classification ?? USUAL_CLASS);
  const options = h("details", { open: Boolean(params.payload || params.sender || params.classification) },
    h("summary", null, "Payload, sender and classification"),
    h("div.fields", null, field("Payload (JSON)", payload), field("Send as", sender), field("Classification", classification)));
  const inputsSlot = h("div.inputs");
  let inputs, inputsOf;

  function submit(event) {
    event.preventDefault();
    onExplain();
  }

  const element = h("form.card.ask", { onsubmit: submit, oninput: onEdit },
    h("div.fields", null, field("Capability or sentence", need), field("Budget (USD)", budget), h("button.button.primary", null, "Explain")),
    inputsSlot,
    options,
    h("datalist", { id: "skills" }, overview.skills.slice(0, 2000).map((value) => h("option", { value }))));

  return {
    element,
    write: (text) => (need.value = text),
    params: () => ({
      intent: need.value.trim(),
      budget: budget.value,
      payload: payload.value.trim(),
      sender: sender.value,
      classification: classification.value === USUAL_CLASS ? "" : classification.value,
    }),

    /** The request for `envelopeText`. Throws if the payload is not JSON. */
    request() {
      const typed = need.value.trim();
      try {
        JSON.parse(payload.value.trim() || "null");
      } catch (error) {
        options.open = true;
        throw new Error(`The payload is not JSON. ${error.message}`);
      }
      return {
        [skills.has(typed) ? "intent" : "text"]: typed,
        max_cost_usd: budget.value ? budget.valueAsNumber : null,
        sender: sender.value || null,
        classification: classification.value,
        payload: payload.value.trim(),
      };
    },

    /** Show the fields of a skill's input schema, or none. They edit the payload. */
    showInputs(intent, schema) {
      const name = JSON.stringify([intent, schema]);
      if (name !== inputsOf) { // the same fields stay, with the focus
        inputsOf = name;
        inputs = schemaFields(schema, payload);
        fill(inputsSlot, inputs && [h("h3", null, "Input for ", h("code", null, intent)), inputs.element]);
      }
      // No part of the payload may be out of sight, as when it was written for another skill.
      if (payload.value.trim() && !inputs?.showsAll()) options.open = true;
    },
  };
}
