// The Corrections view: examples that callers have proposed, and those that were accepted.

import { act } from "../common/actions.js";
import { call, get } from "../common/api.js";
import { confirm } from "../common/dialogs.js";
import { h } from "../common/dom.js";
import { plural } from "../common/format.js";
import { live } from "../common/live.js";
import { link } from "../common/place.js";
import { bareCard, button, card, empty, heading, more, named, table, time } from "../common/widgets.js";

const PAGE = 25;

const skill = ({ intent }) => named(intent, link("route", { intent }));

export default function correctionsView({ signal }) {
  const shown = { proposals: PAGE, learned: PAGE };
  const showMore = (list, total) => more(shown[list], total, () => { shown[list] += PAGE; region.draw(); }, list);
  const post = (verb, body, done) => act(() => call("POST", `v1/corrections/${verb}`, { body }), done, () => region.reload());

  function decide(verb, proposals) {
    const done = `${plural(proposals.length, "proposal")} ${verb}ed.`;
    post(verb, { ids: proposals.map(({ id }) => id) }, done);
  }

  function proposed({ proposals, total }) {
    if (!total) {
      return bareCard(empty("No proposals", "When a caller’s feedback names the right `intent` for a request, its text waits here. Nothing is learned until you accept it."));
    }
    const page = proposals.slice(0, shown.proposals);
    async function acceptAll() {
      const question = `Accept ${plural(page.length, "proposal")}?`;
      if (await confirm(question, "Each becomes an example of its skill, and changes how every caller’s text is matched.", "Accept them")) decide("accept", page);
    }
    const choices = (one, at) => h("span.line", null,
      button("Accept", () => decide("accept", [one]), "small", { "data-key": `accept:${at}` }),
      button("Dismiss", () => decide("dismiss", [one]), "small", { "data-key": `dismiss:${at}` }));
    return card(plural(total, "proposal"), page.length > 1 && button(`Accept these ${page.length}`, acceptAll, "small"),
      h("div.corrections", null, table([
        ["Request", "text", (one) => one.text],
        ["Should go to", "", skill],
        ["Caller", "quiet", (one) => named(one.caller)],
        ["Time", "quiet.wide", (one) => time(one.at)],
        [h("span.unseen", null, "Decision"), "push", (one) => choices(one, page.indexOf(one))],
      ], page)),
      showMore("proposals", proposals.length));
  }

  function accepted({ learned }) {
    const examples = Object.entries(learned).flatMap(([intent, texts]) => texts.toReversed().map((text) => ({ intent, text })));
    const forget = (one) =>
      button("Forget", () => post("forget", one, "The example is forgotten."), "small", { "data-key": `forget:${examples.indexOf(one)}` });
    return examples.length > 0 && card("Accepted", plural(examples.length, "example"),
      h("div.corrections", null, table([
        ["Request", "text", (one) => one.text],
        ["Goes to", "", skill],
        [h("span.unseen", null, "Action"), "push", forget],
      ], examples.slice(0, shown.learned))),
      showMore("learned", examples.length));
  }

  // It is not polled: a new proposal must not move under the pointer as Accept is pressed.
  const region = live({
    signal,
    load: () => Promise.all([get("v1/corrections", { limit: 1000 }, signal), get("v1/corrections/learned", {}, signal)]),
    render: ([pending, known]) => [proposed(pending), accepted(known)],
  });
  return [heading("Corrections", "What should matching learn?", button("Refresh", () => region.reload())), region.element];
}
