// The frame: signing in, and showing the view that the address names.

import { get, session } from "./common/api.js";
import { fill, h, redraw } from "./common/dom.js";
import { words } from "./common/format.js";
import { failure, loading } from "./common/live.js";
import { here, link } from "./common/place.js";
import { button } from "./common/widgets.js";
import { countBadge, watchCount } from "./inbox/count.js";
import { signInView } from "./signin.js";
import { themeButton } from "./theme.js";

// Each is a module, fetched when first shown: on Lambda, every file asked for at once takes an instance.
const VIEWS = ["route", "inbox", "peers", "skills", "history", "spend", "corrections", "audit"];
const RETRY_MS = 5000;
const UNLOADED = { message: "The mesh did not send this view. It may have been upgraded, or have stopped." };

const [main, nav, account, skip] = ["main", "views", "account", "skip"].map((id) => document.getElementById(id));
let leaving = new AbortController();

/** End the view that is showing. Returns the signal that will end the next. */
function leave() {
  leaving.abort();
  leaving = new AbortController();
  session.onExpired = () => {};
  for (const question of document.querySelectorAll("dialog.question")) question.close();
  return leaving.signal;
}

function signIn(problem) {
  leave();
  session.token = null;
  document.title = "Sign in · intentmesh";
  fill(nav);
  fill(account, themeButton());
  fill(main, signInView(problem, show));
  main.querySelector("input").focus();
}

function frame(current, operator) {
  document.title = `${words(current)} · intentmesh`;
  redraw(nav, VIEWS.map((view) =>
    h("a", { href: link(view), "data-key": view, "aria-current": view === current && "page" }, words(view), view === "inbox" && countBadge)));
  fill(account,
    h("span.name.quiet", null, session.token ? operator : "Open to this machine"),
    themeButton(),
    session.token && button("Sign out", () => signIn()));
}

async function show() {
  const signal = leave();
  const expired = "Your token is no longer an operator’s. Sign in again.";
  fill(main, loading());
  let overview;
  try {
    overview = await get("v1/overview", {}, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (error.http === 401 || error.answer?.error?.code === "operator_only") signIn(session.token && expired);
    else {
      fill(main, failure(error, show));
      setTimeout(() => signal.aborted || show(), RETRY_MS);
    }
    return;
  }
  if (signal.aborted) return;
  session.onExpired = () => signIn(expired);
  const { view, params } = here();
  const current = VIEWS.includes(view) ? view : "route";
  frame(current, overview.operator);
  watchCount(signal);
  const draw = await import(`./${current}/${current}.js`).then(
    (module) => module.default,
    () => () => failure(UNLOADED, () => location.reload()),
  );
  if (!signal.aborted) fill(main, draw({ params, overview, signal }));
}

function shortcut(event) {
  const typing = event.target.closest("input, textarea, select, dialog");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    main.querySelector("[data-search]")?.focus();
  } else if (/^[1-9]$/.test(event.key)) {
    nav.children[event.key - 1]?.click();
  }
}

addEventListener("hashchange", show);
addEventListener("keydown", shortcut);
skip.addEventListener("click", () => main.focus());
show();
