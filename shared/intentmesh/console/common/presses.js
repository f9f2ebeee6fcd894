// Making sure that one gesture presses one button.
//
// A held key presses once. A button that a redraw puts under the pointer is disabled for a moment,
// since a click that lands on it was aimed at whatever was there before.

const PAUSE_MS = 2000;
const LONGEST_CLICK_MS = 1000;

let pointer = null;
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

/** Call `change`, which may move buttons. */
export function guardingPointer(change) {
  const before = nameOf(underPointer());
  change();
  const button = underPointer();
  if (!button) return;
  if (nameOf(button) !== before) {
    endPause();
    pause = { name: nameOf(button), timer: setTimeout(endPause, PAUSE_MS) };
  }
  if (nameOf(button) !== pause?.name) return;
  button.classList.add("paused");
  button.ariaDisabled = "true";
}

function track({ clientX: x, clientY: y }) {
  pointer = { x, y };
  if (pause && nameOf(underPointer()) !== pause.name) endPause();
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

const LISTENERS = { pointermove: track, pointerdown: pointerPressed, keydown: keyPressed, click: clicked };
for (const [type, listener] of Object.entries(LISTENERS)) addEventListener(type, listener, { capture: true });
