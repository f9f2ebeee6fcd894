// The agent of `durable.py`: one function, served through Restate's SDK and as an `envelope` peer.
// Run it as: node durable_agent.cjs PLAIN_PORT RESTATE_PORT
const http = require("node:http");
const http2 = require("node:http2");
const { setTimeout: sleep } = require("node:timers/promises");
const restate = require("@restatedev/restate-sdk");

// The SDK uses this function, which Node has from version 22.
Promise.withResolvers ??= () => {
  const parts = {};
  parts.promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return parts;
};

const WORK_MS = 25;
const [plainPort, restatePort] = process.argv.slice(2).map(Number);
const nowMs = () => Number(process.hrtime.bigint()) / 1e6; // the clock of Python's time.monotonic
let finished = 0;

async function echo(text) {
  const startedMs = nowMs();
  await sleep(WORK_MS);
  finished += 1;
  return { text, started_ms: startedMs, took_ms: nowMs() - startedMs };
}

// A GET is answered with the number of calls that have finished.
function answerPlainly(request, response) {
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", async () => {
    let reply = finished;
    if (request.method === "POST") {
      reply = { status: "ok", result: await echo(JSON.parse(Buffer.concat(chunks)).payload) };
    }
    response.setHeader("Content-Type", "application/json");
    response.end(JSON.stringify(reply));
  });
}

const service = restate.service({ name: "agent", handlers: { echo: (_, text) => echo(text) } });
const answerRestate = restate.createEndpointHandler({ services: [service] });
http2.createServer(answerRestate).listen(restatePort, "127.0.0.1");
http.createServer({ keepAliveTimeout: 0 }, answerPlainly).listen(plainPort, "127.0.0.1", 4096);
