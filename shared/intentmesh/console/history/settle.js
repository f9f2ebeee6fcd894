// Recording what an operator found out about an unknown outcome.

import { actionButton } from "../common/actions.js";
import { call } from "../common/api.js";

const FINDINGS = [
  [true, "It ran", "Settle as done?", "It will count as done, with no result, and a repeat of the request will not run it again.", "Settle as done"],
  [false, "It did not run", "Settle as not done?", "A repeat of the request will run it, and a job from a restored backup is queued again. If the work did run, that runs it twice.", "Settle as not done"],
];

/** `id` is that of a row of history. */
export const settleButtons = ({ id }, after, look = "") =>
  FINDINGS.map(([done, label, ...ask]) =>
    actionButton(label, {
      key: `settle-${done}:${id}`,
      look,
      ask,
      change: () => call("POST", `v1/history/${id}/settle`, { body: { done } }),
      done: "Settled.",
      after,
    }));
