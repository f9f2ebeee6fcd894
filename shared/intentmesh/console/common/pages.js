// A list that the mesh gives a page at a time, newest first.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, moment } from "./format.js";
import { live } from "./live.js";
import { toast } from "./toast.js";
import { bareCard, button } from "./widgets.js";

/**
 * Lists the `field` of `path`, filtered by `query()`, through `render(rows)`, and keeps it fresh.
 * Once older pages are shown, a change to the first is only announced.
 */
export function pagedList({ path, field, query, render, signal }) {
  let paged = null; // the first page, once older ones have been added to it

  async function older(page) {
    paged = page;
    const after = page.next;
    try {
      const next = await get(path, { ...query(), after }, signal);
      if (page.next !== after) return; // an earlier click has added this page
      page[field].push(...next[field]);
      page.next = next.next;
      page.searched_to = next.searched_to;
      region.draw();
    } catch (error) {
      if (!signal.aborted) toast(error.message, "bad");
    }
  }

  /** The store may cut a search short, so an empty page does not mean that nothing matches. */
  function extent({ [field]: rows, searched_to }) {
    const back = searched_to ? `, back to ${moment(searched_to)}` : "";
    return rows.length ? `${count(rows.length)} shown${back}` : `None found so far${back}. There is more to search.`;
  }

  const region = live({
    signal,
    load: () => get(path, query(), signal),
    polls: () => true,
    waits: () => paged && "Updates wait while older pages are shown.",
    render(page) {
      if (page !== paged) paged = null;
      return bareCard(
        (page[field].length > 0 || !page.next) && render(page[field]),
        page.next && h("footer", null, extent(page), button("Show older", () => older(page))));
    },
  });
  return region;
}
