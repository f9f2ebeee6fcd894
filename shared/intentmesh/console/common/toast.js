// A message that passes. Only one shows at a time.

import { fill, h } from "./dom.js";
import { button, prose } from "./widgets.js";

const BRIEF_MS = 4000;
const LONG_MS = 15_000;

let showing = null;

/** Put the message in the open dialog, if any: all that is outside of one cannot be pressed. */
export function raiseToast() {
  if (!showing) return;
  ([...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body).append(showing);
  showing.showPopover();
}

function dismiss(element) {
  element?.remove();
  if (showing === element) showing = null;
}

/** With `undo`, it has a button that calls it. */
export function toast(text, tone = "good", undo = null) {
  dismiss(showing);
  const element = h(`div.toast.${tone}`, { popover: "manual", role: tone === "bad" ? "alert" : "status" });
  showing = element;
  raiseToast();
  const isBrief = tone === "good" && !undo;
  fill(element,
    h("p", null, prose(text)),
    undo && button("Undo", () => { dismiss(element); undo(); }, "small"),
    !isBrief && button("×", () => dismiss(element), "small.dismiss", { "aria-label": "Dismiss the message" }));
  setTimeout(() => dismiss(element), isBrief ? BRIEF_MS : LONG_MS);
}
