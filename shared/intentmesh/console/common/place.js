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
  history.replaceState(null, "", link(view, { ...params, ...changes }));
}
