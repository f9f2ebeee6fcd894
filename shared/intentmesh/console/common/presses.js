// Making sure that one gesture presses one button.
//
// A held key presses once. A button that a redraw puts under the pointer is disabled for a moment,
// since a click that lands on it was aimed at whatever was there before.

const PAUSE_MS = 2000;

let pointer = null;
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

const LISTENERS = { pointermove: track, pointerdown: track, keydown: keyPressed, click: clicked };
for (const [type, listener] of Object.entries(LISTENERS)) addEventListener(type, listener, { capture: true });
