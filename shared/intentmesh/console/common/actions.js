// Changes to the mesh: making one, saying how it went, and taking it back.

import { confirm } from "./dialogs.js";
import { toast } from "./toast.js";
import { button } from "./widgets.js";

/** Fires `change` after each, so that what is outside the view can load again. */
export const changes = new EventTarget();

const underWay = new Set();

/**
 * Await `change()`, say how it went, then call `after`. `done` is the message, or a function of the
 * mesh's reply that gives it. A reply's `warnings` are added. `undo()` makes the opposite change.
 */
export async function act(change, done, after, undo = null) {
  try {
    const reply = await change();
    const warnings = reply?.warnings ?? [];
    const text = [typeof done === "function" ? done(reply) : done, ...warnings].join(" ");
    toast(text, warnings.length ? "warn" : "good", undo && (() => act(undo, "Undone.", after)));
  } catch (error) {
    toast(error.message, "bad");
  }
  changes.dispatchEvent(new Event("change"));
  await after();
}

/**
 * A button that calls `act`, and is disabled until that ends, across redraws too.
 *
 * `key` is VERB:ID, with an id that stays with the item when its row moves. `about` names the item
 * for a screen reader. `ask` holds the arguments of `confirm`, for a change that has no `undo`.
 */
export function actionButton(label, { key, about, look = "", ask, change, done, after, undo }) {
  function mark(element) {
    element?.classList.toggle("working", underWay.has(key));
    if (element && !element.classList.contains("paused")) element.ariaDisabled = underWay.has(key) ? "true" : null;
    return element;
  }
  const markAll = () => document.querySelectorAll(`[data-key="${CSS.escape(key)}"]`).forEach(mark);

  async function press() {
    if (underWay.has(key) || (ask && !(await confirm(...ask)))) return;
    underWay.add(key);
    markAll();
    await act(change, done, after, undo);
    underWay.delete(key);
    markAll();
  }
  return mark(button(label, press, look, { "data-key": key, "aria-label": about && `${label}: ${about}` }));
}
