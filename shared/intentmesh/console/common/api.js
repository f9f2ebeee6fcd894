// Calls to the mesh. The token lives in this tab's session storage, and travels only as a header.

const ROOT = new URL("../../../", import.meta.url);
const TOKEN = `intentmesh-token:${ROOT.pathname}`;
const TIMEOUT_MS = 20_000;

export class Refusal extends Error {
  constructor(message, http = 0, answer = null) {
    super(message);
    this.http = http;
    this.answer = answer;
  }
}

export const session = {
  get token() {
    return sessionStorage.getItem(TOKEN);
  },
  set token(value) {
    if (value) sessionStorage.setItem(TOKEN, value);
    else sessionStorage.removeItem(TOKEN);
  },
  onExpired: () => {},
};

/** Send a request, and return the `Response` whatever its status. `body` is a value, or JSON text. */
export function request(method, path, { query = {}, body, headers = {}, signal, token = session.token } = {}) {
  const url = new URL(path, ROOT);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  return fetch(url, {
    method,
    signal,
    headers: {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(body !== undefined && { "Content-Type": "application/json" }),
      ...headers,
    },
    body: typeof body === "object" ? JSON.stringify(body) : body,
    cache: "no-store",
    credentials: "same-origin",
    redirect: "error",
  });
}

/** A long number, such as an order's id or an amount, keeps its digits where a double would round it. */
export const unrounded = (_, value, context) =>
  /^-?[\d.]{16}/.test(context?.source) && context.source !== String(value) ? JSON.rawJSON(context.source) : value;

/** The JSON of a reply with this `status` and `text`. Any but a success throws a `Refusal`. */
export function answerOf(status, text, reviver) {
  let answer = null;
  try {
    answer = JSON.parse(text, reviver);
  } catch {
    // It is a proxy's page, or the like.
  }
  if (status < 300 && answer) return answer;
  if (status === 401) session.onExpired();
  throw new Refusal(answer?.error?.message ?? `The reply was HTTP ${status}, and not from the mesh.`, status, answer);
}

/** As `request`, for the reply's JSON. `reviver` is as for `JSON.parse`. A null `timeoutMs` is no limit. */
export async function call(method, path, { reviver, signal, timeoutMs = TIMEOUT_MS, ...options } = {}) {
  const signals = [signal, timeoutMs && AbortSignal.timeout(timeoutMs)].filter(Boolean);
  let response, text;
  try {
    response = await request(method, path, { ...options, signal: AbortSignal.any(signals) });
    text = await response.text();
  } catch (error) {
    if (error.name !== "TimeoutError") throw new Refusal("The mesh did not answer. Check that it is running, and your connection.");
    throw new Refusal(`The mesh did not answer in ${timeoutMs / 1000} s.${method === "GET" ? "" : " It may still do what you asked."}`);
  }
  return answerOf(response.status, text, reviver);
}

export const get = (path, query, signal) => call("GET", path, { query, signal });
