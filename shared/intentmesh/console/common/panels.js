// A side panel that loads the item it shows, and keeps it fresh.

import { drawer } from "./dialogs.js";
import { live } from "./live.js";
import { bareCard, empty } from "./widgets.js";

const MISSING = { missing: true };

/**
 * `load(id, signal)` and `render(data)` are as for `live`. `gone` is shown for an item that the mesh
 * does not have. Returns `open(id)`, `close()` and `reload()`.
 */
export function livePanel({ signal, load, render, gone }) {
  const panel = drawer(signal);
  let opened = new AbortController();
  let region = null;

  function open(id) {
    opened.abort();
    opened = new AbortController();
    const ended = AbortSignal.any([signal, opened.signal]);
    region = live({
      signal: ended,
      polls: () => true,
      load: () => load(id, ended).catch((error) => (error.http === 404 ? MISSING : Promise.reject(error))),
      render: (data) => (data === MISSING ? bareCard(empty(gone, "It may have been removed or renamed.")) : render(data)),
    });
    panel.show(id, id, region.element);
    panel.onclose = () => opened.abort();
  }

  return { open, close: panel.close, reload: () => panel.id && region.reload({ quietly: true }) };
}
