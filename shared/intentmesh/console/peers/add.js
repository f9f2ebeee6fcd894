// Adding a peer from its address, or from a pasted entry.

import { changes } from "../common/actions.js";
import { call } from "../common/api.js";
import { fill, h } from "../common/dom.js";
import { plural } from "../common/format.js";
import { raiseToast, toast } from "../common/toast.js";
import { button, field, notice, prose, select } from "../common/widgets.js";

const READ_TIMEOUT_MS = 60_000; // the mesh may ask the peer in three protocols
const PROTOCOLS = [["envelope", "Envelope"], ["http", "Plain HTTP"], ["a2a", "A2A"], ["mcp", "MCP"], ["hercules", "Hercules"], ["lambda", "Lambda"]];
const EFFECTS = [["destructive", "Anything"], ["write", "What is easily undone"], ["read", "Nothing"]];

/** Resolves to the new peer, or to nothing if the reader gives up. */
export function askForPeer() {
  const input = (placeholder) => h("input", { placeholder, autocomplete: "off", spellcheck: "false" });
  const pasted = h("textarea", { rows: 3, required: true, spellcheck: "false", placeholder: "https://agent.example/" });
  const [id, skill, description] = [input("From its address"), input("translate"), input("Translate a text")];
  const [protocol, effect] = [select(PROTOCOLS), select(EFFECTS)];
  const written = h("details", null, h("summary", null, "It does not list its own skills"),
    h("div.fields", null, field("Skill", skill), field("What it does", description)),
    h("div.fields", null, field("Protocol", protocol), field("What it may change", effect)));
  const message = h("div");
  const submit = h("button.button.primary", null, "Add");
  let added;

  function body() {
    const offered = { id: skill.value.trim(), description: description.value, effect: effect.value };
    return {
      pasted: pasted.value,
      ...(id.value.trim() && { id: id.value.trim() }),
      ...(written.open && offered.id && { protocol: protocol.value, skills: [offered] }),
    };
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    fill(message, notice("info", "Reading the peer…"));
    try {
      added = await call("POST", "v1/peers", { body: body(), timeoutMs: READ_TIMEOUT_MS });
      element.close();
      toast(`${added.id} is added, with ${plural(added.skills.length, "skill")}.`);
      changes.dispatchEvent(new Event("change"));
    } catch (error) {
      const [first, ...tries] = error.message.split("\n");
      fill(message, notice("bad", prose(first),
        tries.length > 0 && h("details", null, h("summary", null, "Details"), tries.map((line) => h("p", null, prose(line))))));
      if (error.answer?.error?.code === "discovery_failed") written.open = true;
    }
    submit.ariaDisabled = null;
  }

  const element = h("dialog.question.adding", { "aria-label": "Add a peer" },
    h("h2", null, "Add a peer"),
    h("p", null, "It gets no work until you have seen its skills and approved it, unless its entry gives it trust."),
    h("form.stack", { onsubmit },
      field("Its address, or its entry as YAML or JSON", pasted),
      message,
      field("Id", id),
      written,
      h("div.actions", null, button("Cancel", () => element.close()), submit)));
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) =>
    element.addEventListener("close", () => {
      element.remove();
      raiseToast();
      resolve(added);
    }),
  );
}
