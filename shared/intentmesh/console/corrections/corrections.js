// The Corrections view: examples that callers have proposed, and those that were accepted.

import { actionButton } from "../common/actions.js";
import { get } from "../common/api.js";
import { h } from "../common/dom.js";
import { plural } from "../common/format.js";
import { live } from "../common/live.js";
import { bareCard, card, empty, heading, more, skillLink, table } from "../common/widgets.js";
import { correct, proposalsTable, withWarning } from "./proposals.js";

const PAGE = 25;

export default function correctionsView({ signal }) {
  const shown = { proposals: PAGE, learned: PAGE };
  const showMore = (list, total) => more(shown[list], total, () => { shown[list] += PAGE; region.draw(); }, list);
  const after = () => region.reload({ quietly: true });

  function proposed({ proposals, total }) {
    if (!total) {
      return bareCard(empty("No proposals", "When a caller’s feedback names the right skill for a request, its text waits here. Nothing is learned until you accept it."));
    }
    const page = proposals.slice(0, shown.proposals);
    const these = plural(page.length, "proposal");
    const acceptAll = actionButton(`Accept these ${page.length}`, {
      key: "accept:all", look: "small", change: correct("accept", { ids: page.map(({ id }) => id) }), done: `${these} accepted.`, after,
      ask: [`Accept ${these}?`, "Each becomes an example of its skill, and changes how every caller’s text is matched.", "Accept them"],
    });
    return card(plural(total, "proposal"), page.length > 1 && acceptAll, proposalsTable(page, after), showMore("proposals", proposals.length));
  }

  function accepted({ learned, overridden }) {
    const examples = Object.entries(learned).flatMap(([intent, texts]) => texts.toReversed().map((text) => ({ intent, text })));
    const forget = (one) =>
      actionButton("Forget", {
        key: `forget:${one.text}`, look: "small", change: correct("forget", one), undo: correct("learn", one), after,
        done: `It is no longer an example of ${one.intent}.`,
      });
    const warning = ({ text }) => Object.hasOwn(overridden, text) && `An override in the config sends it to ${overridden[text]} instead.`;
    return examples.length > 0 && card("Accepted", plural(examples.length, "example"),
      table([
        ["Request", "text", (one) => withWarning(one.text, warning(one))],
        ["Example of", "wide", (one) => skillLink(one.intent)],
        [h("span.unseen", null, "Action"), "wide.push", forget],
      ], examples.slice(0, shown.learned)),
      showMore("learned", examples.length));
  }

  const region = live({
    signal,
    polls: () => true,
    load: () => Promise.all([get("v1/corrections", { limit: 1000 }, signal), get("v1/corrections/learned", {}, signal)]),
    render: ([pending, known]) => [proposed(pending), accepted(known)],
  });
  return [heading("Corrections", "What should matching learn?"), region.element];
}
