"""Every credential holds a marker. After every flow and failure, each is only where it belongs."""

import asyncio
import itertools
import json
import re
import sqlite3
import time
from base64 import b64decode, b64encode
from contextlib import closing

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ed25519

from tests.a2a.scripted import task
from tests.hercules import agents as hercules
from tests.robustness import polyglot
from tests.support import chat
from tests.support.aws import dummy_environment
from tests.support.meshes import as_caller, caller, eventually, peer, token_of
from tests.support.peers import HANG, RESET

AUTHS = {
    "none": {"type": "none"},
    "bearer": {"type": "bearer", "token_env": "PEER_BEARER"},
    "apikey": {"type": "apikey", "token_env": "PEER_APIKEY"},
    "forward": {"type": "forward"},
    "hercules": {"type": "hercules"},
    "sigv4": {"type": "sigv4"},
    "oauth2": {"type": "oauth2", "client_id": "mesh", "token_env": "OAUTH_SECRET"},
    "file": {"type": "bearer"},  # these two get the rest of their settings from the scene
    "header": {"type": "none"},
}
WITH_FEW_PROTOCOLS = ("oauth2", "file", "header")  # to save time; they travel as `bearer` does
MARKERS = {
    name: f"MARKER{number}{name.replace(' ', '')}zq"
    for number, name in enumerate(
        [
            *("bearer", "apikey", "forward", "sigv4", "aws secret", "hercules secret", "wrong"),
            *("oauth2", "oauth2 secret", "file", "header"),
            *(f"query {auth}" for auth in AUTHS),
        ]
    )
}
IN_URLS = {MARKERS[f"query {auth}"] for auth in AUTHS}
NOT_A_SECRET = "an-ordinary-payload"
OPERATOR = as_caller("operator")


def quoted(seen):
    """A request as a careless error page quotes it, with its credentials first."""
    proofs = [seen.headers.get(name) for name in ("X-Api-Key", "X-Amz-Security-Token", "X-Team")]
    proofs.append(seen.headers.get("Authorization"))
    return f"{seen.path} {' '.join(filter(None, proofs))} {seen.raw.decode()}"


def failed_in_its_own_protocol(seen):
    if seen.path.startswith("/a2a"):
        return task("FAILED", says=quoted(seen))
    if seen.path.startswith("/mcp"):
        result = {"isError": True, "content": [{"type": "text", "text": quoted(seen)}]}
        return {"jsonrpc": "2.0", "id": seen.json.get("id"), "result": result}
    if seen.path.startswith("/openai"):
        return chat.events(chat.chunk(content="Half"), {"error": {"message": quoted(seen)}})
    return {"status": "error", "error": quoted(seen)}


def streamed_by_a_model(seen):
    """A model that says its request's credentials, a few letters at a time."""
    if not seen.path.startswith("/openai"):
        return None
    pieces = re.findall("(?s).{1,7}", quoted(seen._replace(raw=b"")))
    calls = [chat.chunk(tool_calls=[{"index": 0, "function": {"arguments": p}}]) for p in pieces]
    return chat.events(*(chat.chunk(content=piece) for piece in pieces), *calls, "[DONE]")


def rpc_error(seen):
    error = {"code": -32603, "message": quoted(seen)}
    return {"jsonrpc": "2.0", "id": seen.json.get("id"), "error": error}


def page(status):
    return lambda seen: web.Response(status=status, text=quoted(seen))


FAILURES = [
    rpc_error,
    *map(page, (200, 400, 401, 429, 502)),
    lambda seen: web.json_response({"code": "no", "reason": quoted(seen)}, status=403),
    lambda seen: web.Response(status=307, headers={"Location": seen.path}),
    lambda seen: RESET,
]


class Scene:
    """One server for each kind of peer credential, with a peer of every protocol on it."""

    async def start(self, start_peer, start_process, folder):
        self.failure, self.fail_discovery = None, False
        self.shown, self.made, self.ids = [], set(), itertools.count()
        self.servers = {auth: await start_peer() for auth in AUTHS}
        self.peers = [peer("function", "function", protocol="lambda", auth=AUTHS["forward"])]
        self.token_server = await start_peer(self.issue_token)
        (token_file := folder / "peer.token").write_text(f"{MARKERS['file']}\n")
        settings = {auth: {"auth": AUTHS[auth]} for auth in AUTHS}
        settings["oauth2"] = {"auth": AUTHS["oauth2"] | {"token_url": self.token_server.url}}
        settings["file"] = {"auth": AUTHS["file"] | {"token_file": str(token_file)}}
        settings["header"] = {"headers_from": {"X-Team": {"token_env": "TEAM", "prefix": "Key "}}}
        for auth, server in self.servers.items():
            server.behaviour = lambda seen, server=server: self.answer(server, seen)
            for entry in polyglot.entries(server.url, **settings[auth]):
                if auth in WITH_FEW_PROTOCOLS and entry["protocol"] not in ("envelope", "openai"):
                    continue
                id, url = f"{entry['id']}-{auth}", f"{entry['url']}?key={MARKERS[f'query {auth}']}"
                # A chat names no recipient, so a model also has a skill that no other peer has.
                own = [{"id": id}] if entry["protocol"] == "openai" else []
                self.peers.append(entry | {"id": id, "url": url, "skills": entry["skills"] + own})
        self.invoke_api = await start_peer(lambda seen: self.invoked(seen))
        self.callbacks = await start_peer({})
        self.key = ed25519.Ed25519PrivateKey.generate()
        public = jwt.get_algorithm_by_name("EdDSA").to_jwk(self.key.public_key(), as_dict=True)
        self.issuer = await start_peer({"keys": [public | {"kid": "k"}]})
        self.config = {
            "router": {"breaker": {"open_s": 0.001}, "min_confidence_threshold": 0},
            "history": {"payloads": True},
            "identity": {
                "hercules_secret": {"token_env": "HERCULES"},
                "oidc": {"issuer": "issuer", "audience": "mesh", "jwks_url": self.issuer.url},
            },
            "peers": self.peers,
            "callers": [
                caller("operator", role="operator"),
                caller("planner", oidc_subject="planner", reply_to=[self.callbacks.url]),
            ],
        }
        env = dummy_environment(self.invoke_api.url) | {
            "AWS_SECRET_ACCESS_KEY": MARKERS["aws secret"],
            "AWS_SESSION_TOKEN": MARKERS["sigv4"],
            "PEER_BEARER": MARKERS["bearer"],
            "PEER_APIKEY": MARKERS["apikey"],
            "OAUTH_SECRET": MARKERS["oauth2 secret"],
            "TEAM": MARKERS["header"],
            "HERCULES": MARKERS["hercules secret"],
        }
        self.process = await start_process(env=env, **self.config)
        return self

    def answer(self, server, seen):
        is_work = bool(seen.raw) and (b"tools/call" in seen.raw or "/mcp" not in seen.path)
        if self.fail_discovery:
            return page(500)(seen)
        # An `http` peer's 2xx body is its result, which the mesh passes on as it is.
        reply = self.failure(seen) if self.failure and is_work else None
        is_2xx = isinstance(reply, dict) or getattr(reply, "status", None) == 200
        if reply is None or (is_2xx and seen.path.startswith("/http")):
            return polyglot.reply_to(server.url, seen.path, seen.raw)
        return reply

    def issue_token(self, seen):
        """The token server. While discovery fails it does too, and quotes the client's secret."""
        if self.fail_discovery:
            sent = b64decode(seen.headers["Authorization"].split()[1]).decode()
            words = f"{sent} {quoted(seen)}"
            return web.json_response({"error": words, "error_description": words}, status=401)
        return {"access_token": MARKERS["oauth2"], "token_type": "Bearer", "expires_in": 1}

    def invoked(self, seen):
        if not self.failure:
            return {"status": "ok"}
        error = {"errorMessage": json.dumps(seen.json["auth"])}
        return web.json_response(error, headers={"X-Amz-Function-Error": "Unhandled"})

    def bearing(self, headers):
        self.made.add(headers["Authorization"].removeprefix("Bearer "))
        return headers

    def jwt(self, **changes):
        claims = {"iss": "issuer", "aud": "mesh", "sub": "planner", "exp": time.time() + 600}
        token = jwt.encode(claims | changes, self.key, "EdDSA", {"kid": "k"})
        return self.bearing({"Authorization": f"Bearer {token}"})

    def signed(self, secret=MARKERS["hercules secret"], **changes):
        return self.bearing(hercules.signed(secret=secret, **changes))

    async def ask(self, method, path, body=None, headers=OPERATOR):
        reply = await self.process.client.request(method, path, json=body, headers=headers)
        self.shown.append((path, f"{reply.headers} {reply.text}"))
        return reply

    async def delegate(self, door, recipient, headers=None, token=MARKERS["forward"], **fields):
        id = f"r-{next(self.ids)}"
        ways = [as_caller("planner"), hercules.api_key("planner"), self.oidc]
        usual = self.signed() if door == "hercules" else ways[int(id[2:]) % len(ways)]
        envelope = {"request_id": id, "intent": "work", "recipient": recipient}
        envelope |= {"payload": {"text": NOT_A_SECRET}, "auth": {"token": token}} | fields
        await self.ask("POST", *polyglot.DOORS[door](envelope), headers or usual)
        return id

    async def chat(self, model, stream, headers=None, token=MARKERS["forward"]):
        body = {"model": model, "messages": [chat.user(NOT_A_SECRET)], "stream": stream}
        added = {"X-Forwarded-Token": token, "X-Stainless-Retry-Count": "0"}
        headers = (headers or as_caller("planner")) | added
        return await self.ask("POST", "/v1/chat/completions", body, headers)

    async def to_every_peer(self, door, **fields):
        return await asyncio.gather(*(self.delegate(door, p["id"], **fields) for p in self.peers))


async def delegate_in_every_way(scene):
    for scene.failure in (None, failed_in_its_own_protocol):
        for door in polyglot.DOORS:
            await scene.to_every_peer(door)
    for scene.failure, door in zip(FAILURES, itertools.cycle(polyglot.DOORS)):
        await scene.to_every_peer(door)
    scene.failure = lambda seen: HANG
    await scene.to_every_peer("native", timeout_ms=500)

    for scene.failure in (None, failed_in_its_own_protocol):
        count = len(scene.callbacks.calls) + len(scene.peers)
        await scene.to_every_peer("native", respond_async=True, reply_to=scene.callbacks.url)

        async def called_back(count=count):
            return len(scene.callbacks.calls) >= count

        await eventually(called_back)

    scene.failure = lambda seen: {"status": "accepted"}
    for auth in ("bearer", "apikey"):
        id = await scene.delegate("native", f"envelope-{auth}")
        seen = scene.servers[auth].calls[-1]
        late = {"status": "error", "error": quoted(seen)}
        assert (await scene.ask("POST", seen.json["reply_to"], late)).status_code == 200
        await scene.ask("GET", f"/v1/delegations/{id}")

    scene.failure = lambda seen: web.Response(status=429, headers={"Retry-After": "3600"})
    await scene.delegate("native", "envelope-forward", respond_async=True)  # it stays queued


async def chat_with_every_model(scene):
    for scene.failure in (None, streamed_by_a_model, failed_in_its_own_protocol, page(400)):
        replies = await asyncio.gather(
            *(scene.chat(f"openai-{auth}", stream) for auth in AUTHS for stream in (False, True))
        )
        assert not any(reply.status_code in (429, 503) for reply in replies)
        for reply in replies:  # a client joins the pieces of a stream
            pieces = re.findall(r'"(?:content|arguments)":"([^"]*)"', reply.text)
            scene.shown.append(("joined", "".join(pieces)))


async def misuse_credentials(scene):
    scene.failure = None
    wrong = [
        {"Authorization": f"Bearer {MARKERS['wrong']}"},
        {"X-Api-Key": MARKERS["wrong"]},
        *(scene.jwt(exp=1), scene.jwt(aud="other"), scene.jwt(sub="stranger")),
        *(scene.signed(secret="forged"), scene.signed(aud="agent/other")),
    ]
    for door in polyglot.DOORS:
        for headers in wrong:
            await scene.delegate(door, "envelope-forward", headers)
        for own in (as_caller("planner"), scene.oidc, scene.signed()):
            await scene.delegate(door, "http-forward", own, token=own["Authorization"])
        await scene.delegate(door, "http-forward", token=token_of("operator"))
        await scene.delegate(door, "http-forward", token=MARKERS["wrong"] + "\n")
        await scene.delegate(door, "http-forward", token=[MARKERS["wrong"]])
    for headers in wrong:
        await scene.chat("openai-forward", False, headers)
    await scene.chat("openai-forward", False, token=token_of("operator"))
    pasted = [
        {"auth": {"type": "bearer", "token": MARKERS["wrong"]}},
        {"auth": {"type": "bearer", "token_env": f"sk-{MARKERS['wrong']}"}},
        {"url": scene.issuer.url.replace("//", f"//user:{MARKERS['wrong']}@")},
    ]
    for fields in pasted:
        entry = peer("pasted", scene.issuer) | fields
        assert (await scene.ask("PUT", "/v1/peers/pasted", entry)).status_code == 400
        await scene.ask("PUT", "/v1/config", scene.config | {"peers": [entry]})


async def operate(scene):
    scene.fail_discovery = True
    for entry in scene.peers:
        if entry["protocol"] in ("a2a", "mcp", "hercules"):
            await scene.ask("PUT", "/v1/peers/new", entry | {"id": "new", "skills": []})
    assert (await scene.ask("POST", "/v1/diagnosis")).status_code == 200
    scene.fail_discovery = False
    moved = [entry | {"url": entry["url"].replace("?", "?v=2&")} for entry in scene.peers]
    await scene.ask("PUT", "/v1/config?dry_run=true", scene.config | {"peers": moved})
    await scene.ask("PUT", f"/v1/peers/{moved[1]['id']}", moved[1])
    shown = (await scene.ask("GET", f"/v1/peers/{moved[1]['id']}")).json()
    await scene.ask("PUT", f"/v1/peers/{shown['id']}", shown)
    await scene.delegate("native", shown["id"])
    assert scene.servers["none"].calls[-1].path == f"/envelope?v=2&key={MARKERS['query none']}"
    await scene.ask("DELETE", f"/v1/peers/{moved[2]['id']}")
    await scene.ask("POST", "/v1/route", {"intent": "work"})

    paths = ["/metrics", "/v1/audit", "/v1/peers", "/v1/overview", "/v1/usage", "/v1/health"]
    paths += ["/api/mesh/router/routes?capability=work", "/.well-known/agent-card.json"]
    after = ""
    while after is not None:
        listed = (await scene.ask("GET", f"/v1/history?limit=100&after={after}")).json()
        paths += [f"/v1/history/{row['id']}" for row in listed["delegations"][::7]]
        after = listed["next"]
    for path in paths:
        assert (await scene.ask("GET", path)).status_code == 200, path


def leaks(texts, secrets):
    """Each place that holds any of `secrets`, with the text before it."""
    return {
        where: text[max(at - 150, 0) : at + len(secret)]
        for where, text in texts
        for secret in secrets
        if (at := text.find(secret)) >= 0
    }


def received(name, server):
    return [(name, f"{seen.path} {seen.headers} {seen.raw}") for seen in server.calls]


async def test_no_credential_is_shown_stored_or_sent_astray(start_peer, start_process, tmp_path):
    scene = await Scene().start(start_peer, start_process, tmp_path)
    scene.oidc = scene.jwt()
    await chat_with_every_model(scene)
    await delegate_in_every_way(scene)
    await misuse_credentials(scene)
    await operate(scene)
    await scene.process.kill()

    minted = {
        seen.headers["Authorization"].removeprefix("Bearer ")
        for seen in scene.servers["hercules"].calls
    }
    # A token's last part is its signature. Its first characters are enough to know it by.
    tokens = {token.rpartition(".")[2][:20] for token in scene.made}
    tokens |= {token_of("operator"), token_of("planner")}
    basic = b64encode(f"mesh:{MARKERS['oauth2 secret']}".encode()).decode()
    everything = {*MARKERS.values(), *tokens, basic}
    minted = {token.rpartition(".")[2][:20] for token in minted}

    for auth, server in scene.servers.items():
        meant = {MARKERS[name] for name in (auth, f"query {auth}") if name in MARKERS}
        assert {secret for secret in meant if leaks(received(auth, server), [secret])} == meant
        others = everything - meant | (set() if auth == "hercules" else minted)
        assert leaks(received(auth, server), others) == {}
    assert leaks(received("token server", scene.token_server), [basic])
    assert leaks(received("token server", scene.token_server), everything - {basic}) == {}
    meant = {MARKERS["forward"], MARKERS["sigv4"]}
    assert leaks(received("lambda", scene.invoke_api), everything - meant) == {}

    log, state = scene.process.log.read_text(), scene.process.state
    assert "[redacted]" in str(scene.shown)
    assert '"delegation"' in log and "fault" not in log
    shown = [*scene.shown, *received("callback", scene.callbacks), ("log", log)]
    shown += received("issuer", scene.issuer)
    assert leaks(shown, everything | minted) == {}

    # The catalogue has to hold each peer's whole URL. Nothing else in the store does.
    files = [(path.name, path.read_text("latin-1")) for path in state.parent.glob("mesh.db*")]
    assert leaks(files, [NOT_A_SECRET])
    assert leaks(files, (everything | minted) - IN_URLS) == {}
    with closing(sqlite3.connect(state)) as db:
        tables = [
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")
        ]
        rows = [str(row) for name in tables for row in db.execute(f"SELECT * FROM {name}")]
    assert leaks([("row", row) for row in rows if "catalogue/" not in row[:80]], IN_URLS) == {}


async def test_a_key_that_cannot_be_read_is_an_outage_and_not_a_fault(start_mesh, tmp_path):
    (tmp_path / "mesh.db.key").mkdir()
    reply = await (await start_mesh(peers=[])).get("/.well-known/jwks.json")
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "no_mesh_key")
