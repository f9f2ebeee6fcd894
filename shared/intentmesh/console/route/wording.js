// The mesh words its messages for callers of the API. Here they name what is on screen instead.

import { prose } from "../common/widgets.js";

const REWORDED = [
  [/ (Run '.+'\?|Which should run\?).* To go ahead, send the request again with `intent`\.$/, ""],
  [/ Make it fit `input_schema`\.$/, ""],
  [/ (Leave `recipient` out|Check `response_schema`|Send it in `auth\.token`)[^.]*\.$/, ""],
  [/(Send|Name an) `intent`/g, "Name the skill by its id"],
  [/(send|with) `intent`/g, (_, verb) => (verb === "send" ? "name the skill by its id" : "with the skill’s id")],
  [/the budget in max_cost_usd|`max_cost_usd`/g, "the request’s budget"],
  [/policy or `recipient`/g, "policy"],
  [/no `auth\.token`/g, "no user’s token"],
  [/This key keeps that answer: fix the cause, then use a new key\./g, "Fix the cause before it is run again."],
  [/ before sending it under a new key, or have an operator settle it\./g, " before it is run again."],
  [/Wait for Retry-After/g, "Wait for the next minute"],
];

export const message = (text) => prose(REWORDED.reduce((reworded, [from, to]) => reworded.replace(from, to), text));
