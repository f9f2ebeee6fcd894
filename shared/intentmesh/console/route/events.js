// A delegation's server-sent events, up to its outcome. `EventSource` cannot send a token or a body.

import { answerOf, request, unrounded } from "../common/api.js";

const RETRY_MS = 2000;
// An idle stream has a comment every 10 s, and API Gateway holds a whole stream back for 29 s.
const SILENCE_MS = 35_000;
const STREAM = { Accept: "text/event-stream" };

export const isUnfinished = (answer) => ["accepted", "in_progress"].includes(answer.status);

/** Each event as `{ id, name, data }`. An answer in plain JSON counts as an `answer` event. */
async function* eventsOf(open, signal) {
  const silence = new AbortController();
  async function unlessSilent(promise) {
    const timer = setTimeout(() => silence.abort(), SILENCE_MS);
    return promise.finally(() => clearTimeout(timer));
  }
  const response = await unlessSilent(open(AbortSignal.any([signal, silence.signal])));
  if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    try {
      yield { name: "answer", data: answerOf(response.status, await response.text(), unrounded) };
    } catch (error) {
      if (!error.answer?.request_id) throw error;
      yield { name: "answer", data: error.answer };
    }
    return;
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const chunk = await unlessSilent(reader.read());
    if (chunk.done) return;
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const part = (name) => frame.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      if (part("data")) yield { id: part("id"), name: part("event"), data: JSON.parse(part("data"), unrounded) };
    }
  }
}

/**
 * Send `body`, if there is one, and follow the delegation until it has ended. The body is sent
 * once. After a broken or silent connection comes a `lost` event, and the rest is read by the request's id.
 */
export async function* delegationEvents({ requestId, caller, body, signal }) {
  let after = "0";
  const follow = (ends) =>
    request("GET", `v1/delegations/${encodeURIComponent(requestId)}/events`,
      { query: { caller }, headers: { ...STREAM, "Last-Event-ID": after }, signal: ends });
  let open = body ? (ends) => request("POST", "v1/delegate", { body, headers: STREAM, signal: ends }) : follow;
  for (; !signal.aborted; open = follow) {
    let goesOn = false;
    try {
      for await (const event of eventsOf(open, signal)) {
        yield event;
        if (event.name !== "answer") after = event.id;
        else if (!isUnfinished(event.data)) return;
        else [requestId, goesOn] = [event.data.request_id, true];
      }
    } catch (error) {
      if (error.http >= 400 && error.http < 500) throw error;
    }
    if (signal.aborted) return;
    if (!goesOn) yield { name: "lost" };
    await new Promise((resolve) => setTimeout(resolve, goesOn ? RETRY_MS / 10 : RETRY_MS));
  }
}
