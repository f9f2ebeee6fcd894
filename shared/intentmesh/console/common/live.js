// A region that loads its data and keeps it fresh. When it cannot, it says so until it can.

import { fill, h, redraw } from "./dom.js";
import { moment } from "./format.js";
import { released } from "./presses.js";
import { button, empty, prose } from "./widgets.js";

const POLL_MS = 5000;
const SLOW_MS = 2500;
// A load that is costly for the mesh is repeated less often: it takes a tenth of the time at most.
const REST_FACTOR = 9;
const LONGEST_REST_MS = 30_000;

export const loading = () =>
  h("div.card.loading", { role: "status", "aria-label": "Loading" }, [1, 2, 3, 4].map(() => h("span")));

export const failure = (error, retry) =>
  h("div.card", { role: "alert" }, empty("This could not be loaded", error.message, button("Try again", retry)));

/** Why drawing again would lose something of the reader's, if it would. */
function readerIsBusy() {
  if (document.querySelector("dialog.drawer[open] :is(select:focus, option:checked:not([selected]))")) return "Updates wait while you choose.";
  return !getSelection().isCollapsed && "Updates wait while text is selected.";
}

/**
 * `load()` gives the data and `render(data)` its elements. It loads again while `polls()` holds or
 * the last load failed, if the tab is in view. `waits()` may give a reason not to draw newer data.
 * Returns the `element`, `reload()`, and `draw()` to render the same data.
 */
export function live({ load, render, signal, polls = () => false, waits = () => null }) {
  const warning = h("div.staleness");
  const content = h("div.stack", null, loading());
  const element = h("div", null, warning, content);
  let data, loaded, loadedAt, timer, failed;
  let turn = 0;

  const draw = () => data && redraw(content, render(data));

  function warn(tone, why) {
    const text = `Not up to date since ${moment(loadedAt)}. ${why}`;
    if (warning.firstChild?.dataset.text === text) return;
    fill(warning, h(`div.notice.${tone}`, { role: "alert", "data-text": text },
      h("span", null, prose(text)), button("Update", () => reload(), "small")));
  }

  function show(fresh, polled) {
    const text = JSON.stringify(fresh);
    const reason = polled && data && text !== loaded && (waits() || readerIsBusy());
    if (reason) return warn("warn", reason);
    loadedAt = Date.now();
    fill(warning);
    if (polled && text === loaded) return;
    [data, loaded] = [fresh, text];
    draw();
  }

  /** A reload that is done `quietly` keeps the old data in view, also if it fails. */
  async function reload({ quietly = false, polled = false } = {}) {
    const mine = ++turn;
    const began = performance.now();
    clearTimeout(timer);
    if (!quietly) element.ariaBusy = "true";
    timer = setTimeout(() => data && !failed && warn("warn", "The mesh is slow to answer."), SLOW_MS);
    const [{ value, reason: error }] = await Promise.allSettled([load()]);
    if (polled) await released();
    if (mine !== turn || signal.aborted) return;
    clearTimeout(timer);
    element.ariaBusy = null;
    failed = Boolean(error);
    const rest = failed ? 0 : Math.min(LONGEST_REST_MS, (performance.now() - began) * REST_FACTOR);
    timer = setTimeout(poll, Math.max(POLL_MS, rest));
    if (!failed) return show(value, polled);
    if (data && quietly) return warn("bad", error.message);
    data = loaded = null;
    fill(warning);
    redraw(content, failure(error, () => reload()));
  }

  function poll() {
    clearTimeout(timer);
    if (signal.aborted) return;
    if ((failed || polls()) && !document.hidden) reload({ quietly: true, polled: true });
    else timer = setTimeout(poll, POLL_MS);
  }

  document.addEventListener("visibilitychange", () => document.hidden || poll(), { signal });
  reload();
  return { element, reload, draw };
}
