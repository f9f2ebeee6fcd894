"""The protocols that a peer may speak, each described once.

To add one, write its transport in a new folder of `intentmesh.protocols`, and add its line to
`PROTOCOLS`. The config, the registry and the delivery path all read this table.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True, slots=True)
class ProtocolSpec:
    """What the mesh must know about a protocol without importing its transport."""

    # The transport's class, as `module:class` within `intentmesh.protocols`.
    transport: str
    # When the mesh reads the peer's card, manifest or tool list. `for_skills` reads it only if the
    # operator wrote no skills. `always` is for a card that also names the endpoint.
    discovery: Literal["never", "for_skills", "always"] = "never"
    # Whether the transport can cancel a task that the peer has started.
    can_cancel: bool = False
    # Whether `url` names a Lambda function. The mesh invokes it with its own AWS credentials, so
    # only an operator may choose such a protocol or change the address.
    invokes_function: bool = False
    # Whether the peer reads the request's words and decides for itself what to do. Its skills
    # then count as `read` unless an effect is declared.
    reads_words: bool = False
    # Whether the peer remembers nothing, so that the mesh keeps its turns and sends them again.
    needs_earlier_turns: bool = False
    # Whether the peer has the Chat Completions API, and so can take a chat client's whole request.
    speaks_chat: bool = False


PROTOCOLS = {
    "envelope": ProtocolSpec("envelope.peer:EnvelopeTransport", can_cancel=True),
    "http": ProtocolSpec("http.peer:HttpTransport"),
    "a2a": ProtocolSpec(
        "a2a.peer:A2aTransport", discovery="always", can_cancel=True, reads_words=True
    ),
    "hercules": ProtocolSpec("hercules.peer:HerculesTransport", discovery="for_skills"),
    "mcp": ProtocolSpec("mcp.peer:McpTransport", discovery="for_skills"),
    "lambda": ProtocolSpec("aws_lambda.peer:LambdaTransport", invokes_function=True),
    "openai": ProtocolSpec(
        "openai.peer:OpenAiTransport", reads_words=True, needs_earlier_turns=True, speaks_chat=True
    ),
}

# Pydantic validates a name against the table's keys. Type checkers cannot read a computed Literal.
if TYPE_CHECKING:
    ProtocolName = str
else:
    ProtocolName = Literal[*PROTOCOLS]
