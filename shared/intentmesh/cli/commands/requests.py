"""Commands for callers: route, delegate, result, cancel and feedback."""

import shlex
import sys
import uuid
from typing import Annotated, Any, NoReturn

import typer

from intentmesh.cli.choices import ask_for_pick, show_choices
from intentmesh.cli.client import CliClient, segment
from intentmesh.cli.decision import show_decision
from intentmesh.cli.exits import BY_STATUS, FAILED, NOT_FOUND
from intentmesh.cli.live import LiveView
from intentmesh.cli.options import Json, Token, Url, given, json_input, read_input
from intentmesh.cli.output import echo, echo_stderr, report, show_json, show_value
from intentmesh.cli.text import usd
from intentmesh_core.model.errors import MeshError, invalid
from intentmesh_core.model.payloads.questions import question_in

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TEXT]", help="The request in plain words; - reads stdin."),
]
RequestId = Annotated[str, typer.Argument(help="The id that `delegate` printed.")]
Intent = Annotated[
    str | None, typer.Option("--intent", "-i", help="Use this skill, and skip matching.")
]
File = Annotated[
    str | None, typer.Option("--file", "-f", help="An envelope as JSON; - reads stdin.")
]
Recipient = Annotated[str | None, typer.Option("--to", help="Send it to this peer.")]
Sender = Annotated[
    str | None, typer.Option("--sender", help="Act as this caller. Only an operator may.")
]
MaxCost = Annotated[
    str | None, typer.Option("--max-cost", metavar="USD", help="The most that it may cost.")
]
Classification = Annotated[
    str | None,
    typer.Option(
        "--classification",
        help="How sensitive it is: public, internal, confidential or restricted.",
    ),
]
Follows = Annotated[
    str | None, typer.Option(metavar="REQUEST_ID", help="Send it as the next turn after that one.")
]
Conversation = Annotated[
    str | None,
    typer.Option("--conversation", metavar="NAME", help="Send it as a turn of this conversation."),
]


def _envelope(words: list[str] | None, file: str | None, **fields: Any) -> dict[str, Any]:
    envelope = json_input(f"@{file}", file) if file else {}
    if not isinstance(envelope, dict):
        raise invalid("bad_envelope", f'{file} must hold a JSON object, as in {{"intent": "..."}}.')
    text = " ".join(words or ())
    if text == "-":
        text = read_input("-").decode("utf-8-sig", errors="replace").strip()
    envelope |= given(text=text or None, **fields)
    if envelope.get("conversation_id") == "":  # as from a shell variable that is not set
        raise invalid("bad_envelope", "An empty --conversation would remember nothing. Name it.")
    is_turn = envelope.get("follows") or envelope.get("conversation_id")
    if not (envelope.get("text") or envelope.get("intent") or (is_turn and "payload" in envelope)):
        raise invalid("bad_envelope", "Say what is needed: give TEXT, --intent or --file.")
    return envelope


def route(
    words: Words = None,
    intent: Intent = None,
    file: File = None,
    recipient: Recipient = None,
    sender: Sender = None,
    max_cost: MaxCost = None,
    classification: Classification = None,
    follows: Follows = None,
    conversation: Conversation = None,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Explain where a request would go. Nothing is sent to a peer."""
    envelope = _envelope(
        words,
        file,
        intent=intent,
        recipient=recipient,
        sender=sender,
        max_cost_usd=max_cost,
        classification=classification,
        follows=follows,
        conversation_id=conversation,
    )
    decision = CliClient(url, token).call("POST", "/v1/route", envelope)
    code = NOT_FOUND if decision["decision"] == "none" else 0
    if as_json:
        show_json(decision)
    else:
        echo(_headline(decision), bold=True)
        if turn := decision.get("turn"):
            echo(f"Turn {turn['number']}, {turn['move']}: {turn['reason']}")
        show_decision(decision)
    raise typer.Exit(code)


def _headline(decision: dict[str, Any]) -> str:
    intent = decision["intent"]
    if decision.get("confirm"):
        return f"{intent or 'No sure match'}: the caller would be asked to confirm"
    if decision["decision"] == "local":
        return f"{intent}: the sender's own skill"
    if decision["decision"] == "peer":
        return f"{intent}: best is {decision['candidates'][0]['peer']}"
    if decision.get("refusal", {}).get("code") not in (None, "no_match", "no_peer_available"):
        return f"{intent or 'The request'}: it would be refused"
    return f"{intent}: no peer can take it" if intent else "No match"


def delegate(
    words: Words = None,
    intent: Intent = None,
    payload: Annotated[
        str | None,
        typer.Option("--payload", "-p", help="The payload as JSON, or @FILE; - reads stdin."),
    ] = None,
    file: File = None,
    key: Annotated[
        str | None,
        typer.Option("--key", "-k", help="The idempotency key. A repeat with it is replayed."),
    ] = None,
    recipient: Recipient = None,
    sender: Sender = None,
    max_cost: MaxCost = None,
    classification: Classification = None,
    follows: Follows = None,
    conversation: Conversation = None,
    timeout_ms: Annotated[
        int | None, typer.Option(min=1, help="How long the whole call may take.")
    ] = None,
    retry_safe: Annotated[
        bool, typer.Option("--retry-safe", help="Say that running it twice is harmless.")
    ] = False,
    queue: Annotated[bool, typer.Option("--async", help="Queue it, and return at once.")] = False,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Send a request to the best peer. The result goes to stdout, and the rest to stderr."""
    if key == "":  # as from a shell variable that is not set
        raise invalid("bad_key", "An empty --key would protect nothing. Give one, or leave it out.")
    envelope = _envelope(
        words,
        file,
        intent=intent,
        payload=None if payload is None else json_input(payload, "--payload", [""]),
        idempotency_key=key,
        recipient=recipient,
        sender=sender,
        max_cost_usd=max_cost,
        classification=classification,
        follows=follows,
        conversation_id=conversation,
        timeout_ms=timeout_ms,
        retry_safe=retry_safe or None,
        respond_async=queue or None,
    )
    key = _ensure_key(envelope)
    view = LiveView(CliClient(url, token), quiet=as_json or bool(envelope.get("respond_async")))
    answer = _send(view, envelope, key)
    can_ask = sys.stdin.isatty() and not as_json
    if answer["status"] == "confirm" and can_ask:
        picked = ask_for_pick(answer["choices"], envelope.get("text") or "")
        if picked is None:
            echo_stderr("Nothing ran.")
            raise typer.Exit(BY_STATUS["confirm"])
        answer = _send(view, envelope | {"intent": picked}, key)
    _print_and_exit(view, answer, _exit_status(answer), as_json)


def _send(view: LiveView, envelope: dict[str, Any], key: str) -> Any:
    try:
        return view.delegate(envelope)
    except KeyboardInterrupt:
        view.end_line()
        raise MeshError("unknown", "interrupted", f"Interrupted. {_retry_advice(key)}") from None
    except MeshError as error:
        view.end_line()
        if error.status != "unknown":
            raise
        raise MeshError("unknown", error.code, f"{error.message} {_retry_advice(key)}") from None


def _print_and_exit(
    view: LiveView, answer: dict[str, Any], exit_status: str, as_json: bool
) -> NoReturn:
    if as_json:
        show_json(answer)
    else:
        _show_answer(view, answer)
    raise typer.Exit(BY_STATUS.get(exit_status, FAILED))


def _exit_status(answer: dict[str, Any]) -> str:
    """The status that sets the exit code. A peer's question counts as `in_progress`."""
    return "in_progress" if question_in(answer.get("result")) else str(answer["status"])


def _ensure_key(envelope: dict[str, Any]) -> str:
    """Give the envelope an idempotency key if it has none, so that a retry is safe."""
    for name in ("idempotency_key", "idempotencyKey", "request_id", "requestId"):
        if envelope.get(name):
            return str(envelope[name])
    key = envelope["idempotency_key"] = uuid.uuid4().hex
    return key


def _retry_advice(key: str) -> str:
    option = f"--key {shlex.quote(key)}"
    return f"It may have run. Repeat the command with {option}, which will not run it again."


def _show_answer(view: LiveView, answer: dict[str, Any]) -> None:
    status, attempts = answer["status"], answer.get("attempts", [])
    if _exit_status(answer) != "ok" and view.end_line():
        echo_stderr("The output above is not a whole answer.", colour="yellow")
    for attempt in attempts[:-1] if status == "ok" else attempts:
        echo_stderr(f"{attempt['peer']}: {attempt['outcome']} after {attempt['latency_ms']} ms")
    if (turn := answer.get("turn")) and turn["move"] in ("moved", "returned"):
        echo_stderr(f"{turn['move']}: {turn['reason']}")
    if question := question_in(answer.get("result")):
        show_value(question)
        echo_stderr(
            f"not done: {answer['peer']} asks this. Answer with "
            f"`intentmesh delegate --follows {shlex.quote(answer['request_id'])} TEXT`.",
            colour="yellow",
        )
    elif status == "ok":
        view.show_result(answer["result"])
        how = "replayed" if answer["replayed"] else usd(answer["cost_usd"])
        summary = f"{answer['intent']} by {answer['peer']}, {how}, request {answer['request_id']}"
        echo_stderr(f"ok: {summary}", colour="green")
        for part in answer.get("unhandled", ()):
            advice = f"is for {part['intent']}. Ask for it separately."
            echo_stderr(f'not done: "{part["text"]}" {advice}', colour="yellow")
    elif status == "accepted":
        echo(answer["request_id"])
        command = shlex.join(["intentmesh", "result", answer["request_id"], "--wait"])
        held = "it awaits an operator's approval; " if answer.get("awaits_approval") else ""
        echo_stderr(f"accepted: {held}see it with `{command}`")
    elif status == "confirm":
        message = answer["error"]["message"].replace("`intent`", "--intent")
        echo_stderr(f"confirm: {message}", colour="cyan")
        show_choices(answer["choices"])
    elif answer["error"] and answer["error"]["code"] == "no_match":  # it may list the skills
        for line in f"{status}: {answer['error']['message']}".split("\n"):
            echo_stderr(line, colour="red")
    else:
        echo_stderr(
            f"{status}: {(answer['error'] or {}).get('message', 'not ended yet')}", colour="red"
        )


def result(
    request_id: RequestId,
    wait: Annotated[
        bool, typer.Option("--wait", help="Show it as it runs, until it ends.")
    ] = False,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Fetch the stored outcome of a delegation."""
    client = CliClient(url, token)
    view = LiveView(client, quiet=as_json)
    if wait:
        http, answer = view.follow(request_id)
    else:
        http, answer = client.send("GET", f"/v1/delegations/{segment(request_id)}")
    status = "in_progress" if http == 202 else "no_route" if http == 404 else _exit_status(answer)
    _print_and_exit(view, answer, status, as_json)


def cancel(
    request_id: RequestId, url: Url = None, token: Token = None, as_json: Json = False
) -> None:
    """Stop a request that is queued or running."""
    reply = CliClient(url, token).call("POST", f"/v1/delegations/{segment(request_id)}/cancel")
    begun = " It had started, and what it did is not undone." if reply.get("started") else ""
    report(reply, f"Cancelled.{begun}", as_json)


def feedback(
    request_id: RequestId,
    score: Annotated[float, typer.Argument(min=0, max=1, help="From 0 (useless) to 1.")],
    intent: Annotated[
        str | None, typer.Option("--intent", "-i", help="The skill that it should have gone to.")
    ] = None,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Score an answer, or correct its intent."""
    path = f"/v1/delegations/{segment(request_id)}/feedback"
    reply = CliClient(url, token).call("POST", path, given(score=score, intent=intent))
    report(reply, "Recorded.", as_json)
