// Making sure that one gesture presses one button.
//
// A held key presses once. A button that comes to be under the pointer, as when rows move or a dialog
// closes, is disabled for a moment: a click that lands on it was aimed at whatever was there before.

const PAUSE_MS = 2000;
const LONGEST_CLICK_MS = 1000;

let pointer = null;
let aimedAt = null; // the name of the button that was last seen under the pointer
let pressed = null; // a promise that the last press of the pointer has ended
let pause = null; // the `name` of the disabled button, and the `timer` that enables it

const nameOf = (button) => button && `${button.dataset.key} ${button.textContent}`;

const underPointer = () => pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("button.button");

function endPause() {
  clearTimeout(pause?.timer);
  pause = null;
  for (const button of document.querySelectorAll(".paused")) {
    button.classList.remove("paused");
    if (!button.classList.contains("working")) button.ariaDisabled = null;
  }
}

function pageChanged() {
  const [before, button] = [aimedAt, underPointer()];
  aimedAt = nameOf(button);
  if (!button) return;
  if (aimedAt !== before) {
    endPause();
    pause = { name: aimedAt, timer: setTimeout(endPause, PAUSE_MS) };
  }
  if (aimedAt !== pause?.name) return;
  button.classList.add("paused");
  button.ariaDisabled = "true";
}

function aim() {
  aimedAt = nameOf(underPointer());
  if (pause && aimedAt !== pause.name) endPause();
}

function track({ clientX: x, clientY: y }) {
  pointer = { x, y };
  aim();
}

function pointerPressed(event) {
  track(event);
  pressed = new Promise((resolve) => {
    addEventListener("pointerup", () => setTimeout(resolve), { once: true, capture: true });
    setTimeout(resolve, LONGEST_CLICK_MS);
  });
}

/** Resolves once no click is half made. A button that is replaced in the middle of one loses it. */
export const released = () => pressed;

function keyPressed(event) {
  if (event.key !== "Enter") return;
  if (!event.repeat) endPause();
  else if (!event.target.closest("textarea")) event.preventDefault();
}

function clicked(event) {
  if (!event.target.closest('button[aria-disabled="true"]')) return;
  event.preventDefault();
  event.stopPropagation();
}

const LISTENERS = { pointermove: track, pointerdown: pointerPressed, scroll: aim, keydown: keyPressed, click: clicked };
for (const [type, listener] of Object.entries(LISTENERS)) addEventListener(type, listener, { capture: true });
new MutationObserver(pageChanged).observe(document.body, { subtree: true, childList: true, attributeFilter: ["open"] });
