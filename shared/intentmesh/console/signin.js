// Asking for an operator's token.

import { call, session } from "./common/api.js";
import { fill, h } from "./common/dom.js";
import { field, notice, prose } from "./common/widgets.js";

const REFUSALS = {
  401: "The mesh does not know this token. Check that you pasted all of it.",
  403: "This token is not an operator’s. Use that of a caller with `role: operator`.",
};

/** `problem` says why the last token no longer works. `enter` is called once one does. */
export function signInView(problem, enter) {
  const input = h("input", { type: "password", required: true, autocomplete: "off", autofocus: true });
  const message = h("div", null, problem && notice("bad", prose(problem)));

  async function submit(event) {
    event.preventDefault();
    const token = input.value.trim();
    try {
      if (!/^[!-~]+$/.test(token)) throw new Error(REFUSALS[401]);
      await call("GET", "v1/overview", { token });
    } catch (error) {
      fill(message, notice("bad", prose(REFUSALS[error.http] ?? error.message)));
      input.select();
      return;
    }
    session.token = token;
    enter();
  }

  return h("form.card.signin.stack", { onsubmit: submit },
    h("h1", null, "Sign in"),
    h("p.quiet", null, prose("The console needs the token of a caller with `role: operator`. It is kept in this tab only.")),
    field("Operator’s token", input),
    message,
    h("button.button.primary", null, "Sign in"));
}
