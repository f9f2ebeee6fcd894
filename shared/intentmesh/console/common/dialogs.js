// A side panel and a question. Both are native dialogs, which hold the focus and close on Escape.

import { h, redraw } from "./dom.js";
import { remember } from "./place.js";
import { raiseToast } from "./toast.js";
import { button, prose } from "./widgets.js";

/** The panel of the item that the address names as `open`. Its row's key must be `open:ID`. */
export function drawer(signal) {
  const title = h("h2", { id: "drawer-title" });
  const body = h("div.stack");
  const element = h("dialog.drawer",
    { "aria-labelledby": "drawer-title", onclick: (event) => event.target === element && element.close() },
    h("div.sheet", null, h("header", null, title, button("Close", () => element.close())), body));
  const panel = {
    id: null,
    onclose: () => {},
    show(id, name, ...content) {
      panel.id = id;
      remember({ open: id });
      title.textContent = name;
      redraw(body, content);
      if (element.open) return;
      element.showModal();
      raiseToast();
    },
    rename: (name) => (title.textContent = name),
    close: () => element.close(),
  };
  element.addEventListener("close", () => {
    if (element.open || signal.aborted) return;
    raiseToast();
    document.querySelector(`[data-key="${CSS.escape(`open:${panel.id}`)}"]`)?.focus();
    panel.id = null;
    panel.onclose();
    remember({ open: null });
  });
  document.body.append(element);
  signal.addEventListener("abort", () => {
    element.remove();
    raiseToast();
  });
  return panel;
}

/** Resolves to whether the reader pressed the button named `yes`. */
export function confirm(question, consequence, yes) {
  const element = h("dialog.question", { role: "alertdialog", "aria-label": question },
    h("h2", null, question),
    h("p", null, prose(consequence)),
    h("div.actions", null, button("Cancel", () => element.close()), button(yes, () => element.close("yes"), "primary")));
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) =>
    element.addEventListener("close", () => {
      element.remove();
      raiseToast();
      resolve(element.returnValue === "yes");
    }),
  );
}
