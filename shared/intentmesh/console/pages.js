// A list that the mesh gives a page at a time, newest first.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { live } from "./live.js";
import { bareCard, button, toast } from "./widgets.js";

/**
 * Lists the `field` of `path`, filtered by `query()`, through `render(rows)`. The first page is kept
 * fresh unless it is filtered, since a filter can make the store read a long way.
 */
export function pagedList({ path, field, query, render, signal }) {
  let paged = false;

  async function older(page) {
    paged = true;
    const after = page.next;
    try {
      const next = await get(path, { ...query(), after }, signal);
      if (page.next !== after) return; // an earlier click has added this page
      page[field].push(...next[field]);
      page.next = next.next;
      region.draw();
    } catch (error) {
      if (!signal.aborted) toast(error.message, "bad");
    }
  }

  const region = live({
    signal,
    load() {
      paged = false;
      return get(path, query(), signal);
    },
    polls: () => !paged && !Object.values(query()).some(Boolean),
    render: (page) =>
      bareCard(
        (page[field].length > 0 || !page.next) && render(page[field]),
        page.next && h("footer", null, `${count(page[field].length)} shown`, button("Show older", () => older(page)))),
  });
  return region;
}
