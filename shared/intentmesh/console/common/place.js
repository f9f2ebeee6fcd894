// The view and its filters are the address's fragment, so any state can be bookmarked or shared.

export function here() {
  const [view, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(view, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#/${view}${query && `?${query}`}`;
}

/** Change the address without drawing the view again. */
export function remember(changes) {
  const { view, params } = here();
  history.replaceState(history.state, "", link(view, { ...params, ...changes }));
}

/** Go to another address without drawing the view again, so that Back returns to this one. */
export function visit(address) {
  if (address !== location.hash) history.pushState(null, "", address);
}

/** Keep a value with this entry of the tab's history. It outlasts a reload, and no link carries it. */
export const keep = (value) => history.replaceState(value, "");

export const kept = () => history.state;
