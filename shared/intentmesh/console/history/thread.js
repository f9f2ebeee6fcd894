// One conversation, from its first turn to its last.

import { h } from "../common/dom.js";
import { duration, usd } from "../common/format.js";
import { named, opener, prose, time, toneOf } from "../common/widgets.js";
import { message } from "../route/wording.js";
import { skillName, stateBadge } from "./labels.js";

/** `calls` come newest first, as history lists them. */
export function thread(calls, open, showsPayloads) {
  function turn(call) {
    const { said, reply, reason, error } = call.exchange ?? {};
    const figures = [call.duration_ms != null && duration(call.duration_ms), call.cost_usd > 0 && usd(call.cost_usd)].filter(Boolean);
    return h("li", null,
      h("p.line.quiet.asker", null, h("span", null, `Turn ${call.turn} ·`), named(call.caller), "·", time(call.at)),
      said && h("p.said", null, said),
      h("div.replied", null,
        h("div.line.wrap", null,
          opener(skillName(call), () => open(call), call.id),
          call.peer && [h("span.quiet", null, "at"), named(call.peer)],
          stateBadge(call),
          h("span.quiet", null, figures.join(" · "))),
        reply && h("p.words", null, reply),
        error && h(`p.cause.${toneOf(call.status)}`, null, message(error.message)),
        reason && call.turn > 1 && h("p.quiet", null, message(reason))));
  }
  return h("div.body.stack", null,
    h("ol.thread", null, calls.toSorted((a, b) => a.turn - b.turn).map(turn)),
    !showsPayloads && h("p.quiet", null, prose("What was said is hidden. Set `history.payloads: true` to show it.")));
}
