// Calls to the mesh. The token lives in this tab's session storage, and travels only as a header.

const ROOT = new URL("../../", import.meta.url);
const TOKEN = `intentmesh-token:${ROOT.pathname}`;

class Refusal extends Error {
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

/** `body` is a value, or a string that is already JSON. `reviver` is as for `JSON.parse`. */
export async function call(method, path, { query = {}, body, reviver, signal, token = session.token } = {}) {
  const url = new URL(path, ROOT);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  if (body !== undefined) headers["Content-Type"] = "application/json";
  let response;
  try {
    response = await fetch(url, {
      method,
      headers,
      signal,
      body: typeof body === "object" ? JSON.stringify(body) : body,
      cache: "no-store",
      credentials: "same-origin",
      redirect: "error",
    });
  } catch {
    throw new Refusal("The mesh did not answer. Check that it is running, and your connection.");
  }
  const answer = await response.text().then((text) => JSON.parse(text, reviver)).catch(() => null);
  if (response.ok && answer) return answer;
  if (response.status === 401) session.onExpired();
  const message = answer?.error?.message ?? `The reply was HTTP ${response.status}, and not from the mesh.`;
  throw new Refusal(message, response.status, answer);
}

export const get = (path, query, signal) => call("GET", path, { query, signal });
