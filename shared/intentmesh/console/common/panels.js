// A side panel that loads the item it shows, and keeps it fresh.

import { drawer } from "./dialogs.js";
import { live } from "./live.js";

/** `load(id, signal)` and `render(data)` are as for `live`. Returns `open(id)`, `close()` and `reload()`. */
export function livePanel({ signal, load, render, polls }) {
  const panel = drawer(signal);
  let opened = new AbortController();
  let region = null;

  function open(id) {
    opened.abort();
    opened = new AbortController();
    const ended = AbortSignal.any([signal, opened.signal]);
    region = live({ signal: ended, load: () => load(id, ended), render, polls: () => polls });
    panel.show(id, id, region.element);
    panel.onclose = () => opened.abort();
  }

  return { open, close: panel.close, reload: () => panel.id && region.reload({ quietly: true }) };
}
