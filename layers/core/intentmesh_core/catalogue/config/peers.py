"""The `peers` section of mesh.yaml: each peer and its skills."""

from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    FailFast,
    Field,
    ValidationInfo,
    model_validator,
)

from intentmesh_core.catalogue.config.credentials import PeerAuth, SecretHeader, SecretRef
from intentmesh_core.catalogue.config.section import Section
from intentmesh_core.catalogue.protocols import PROTOCOLS, ProtocolName, ProtocolSpec
from intentmesh_core.catalogue.secret_signs import (
    has_pasted_secret,
    is_pasted_secret,
    surely_holds_secret,
)
from intentmesh_core.model.config_values import (
    AgentId,
    Argument,
    Certificates,
    EnvName,
    ExtraHeaderName,
    FilePath,
    HeaderText,
    SkillId,
    Text,
    Texts,
    Url,
    VariableName,
    Weight,
    fault,
    unique,
    url_problem,
)
from intentmesh_core.model.validation import USER_INPUT
from intentmesh_core.model.values import Classification, Effect, Trust, Unit, Usd, any_spelling

_ONLY_WITH_COMMAND = ("env", "env_from", "cwd")
_NOT_WITH_COMMAND = ("url", "url_from", "headers", "headers_from", "health_url")


class Skill(Section):
    """One thing that a peer can do. Peers that share an id are each other's failover."""

    id: SkillId = Field(
        description="The name that callers send as `intent`. Peers for which you write the same "
        "id are each other's failover."
    )
    description: Text = Field(
        default="",
        description="What the skill does, in a sentence. Requests are matched against it.",
    )
    examples: Texts = Field(
        default_factory=list,
        description="Sample requests, worded as users would word them. They are the best way to "
        "improve matching.",
    )
    keywords: Texts = Field(
        default_factory=list, description="Words that are enough on their own to choose this skill."
    )
    tags: Texts = Field(
        default_factory=list,
        description="Topics that are used for matching when nothing else fits.",
    )
    input_types: Texts = Field(
        default_factory=list,
        description="Kinds of input that it takes, such as `code` or `data`. They are a hint for "
        "matching.",
    )
    input_schema: dict[str, Any] | None = Field(
        default=None, description="A JSON Schema that the payload must fit."
    )
    cost_usd: Usd = Field(default=Decimal(0), description="The price of one call, in US dollars.")
    quality: Unit | None = Field(
        default=None,
        description="How good its answers are expected to be. Callers' feedback adjusts this.",
    )
    idempotent: bool = Field(
        default=False,
        description="If true, it is safe to run twice, so a call may fail over even after it may "
        "have run.",
    )
    effect: Effect | None = Field(
        default=None,
        description="What the skill changes, which decides whether text alone may run it. The "
        "default is `own_effect`, or else the peer's `effect`.",
    )
    own_effect: Effect | None = Field(
        default=None,
        description="The effect that the peer itself declared. The mesh fills this in.",
    )
    approval: bool = Field(
        default=False, description="If true, each call is held until an operator approves it."
    )
    remote_id: SkillId | None = Field(
        default=None, description="The peer's own name for the skill, if it differs from `id`."
    )


class TokenPrices(Section):
    """What a model's tokens cost. A call costs this on top of its skill's `cost_usd`."""

    input_usd_per_million: Usd = Field(description="The price of a million input tokens.")
    output_usd_per_million: Usd = Field(description="The price of a million output tokens.")
    cached_usd_per_million: Usd | None = Field(
        default=None,
        description="The price of a million cached input tokens. The default is the input price.",
    )
    max_output_tokens: int = Field(
        default=4096,
        ge=1,
        le=10**9,
        description="The number of output tokens whose price is reserved when a request names no "
        "limit.",
    )


class PeerSpec(Section):
    """A peer as an operator writes it."""

    id: AgentId = Field(
        description="The peer's name, of up to 128 letters, digits and `. _ : @ -`. When the peer "
        "calls the mesh, it is the caller with this id."
    )
    url: str = Field(
        default="",
        max_length=2048,
        description="The peer's address, which is required unless it has a `command`. For `a2a` "
        "it is the base address or the card's, and for `lambda` a function's name or "
        "ARN.",
    )
    name: Text = Field(default="", description="A name for people to read.")
    protocol: Annotated[ProtocolName, BeforeValidator(any_spelling(ProtocolName))] = Field(
        default="envelope",
        description="How the mesh talks to the peer. Agents written with the SDK speak `envelope`.",
    )
    trust: Trust = Field(
        default="unverified",
        description="How far you trust the peer. Below `policy.min_trust` it gets no work, so "
        "most peers need `trusted`.",
    )
    clearance: Classification = Field(
        default="internal",
        description="The most sensitive `classification` of request that the peer may get.",
    )
    auth: PeerAuth = Field(
        default_factory=PeerAuth, description="The credentials that the mesh shows to the peer."
    )
    headers: dict[ExtraHeaderName, HeaderText] = Field(
        default={},
        description="Headers to send with every request. They may hold no secret, and never "
        "replace one that the protocol sets.",
    )
    headers_from: dict[ExtraHeaderName, SecretHeader] = Field(
        default={},
        description="Headers whose values are secrets. For each header, say where its secret is "
        "kept.",
    )
    url_from: SecretRef | None = Field(
        default=None,
        description="For `mcp`, where the whole address is kept, if it holds a key. Write `url` "
        "without the key.",
    )
    model: Text | None = Field(
        default=None, description="For `openai`, the model's name at that server."
    )
    token_prices: TokenPrices | None = Field(
        default=None, description="For `openai`, what the model's tokens cost."
    )
    shared_session: bool = Field(
        default=False,
        description="For `mcp`, if true, all callers share one session or one process.",
    )
    command: Annotated[list[Argument], FailFast()] = Field(
        default=[],
        description="For `mcp`, the program and arguments of a stdio server that `serve` starts. "
        "It takes the place of `url`.",
    )
    env: dict[VariableName, Argument] = Field(
        default={}, description="Environment variables for `command` that hold no secret."
    )
    env_from: Annotated[list[EnvName], FailFast()] = Field(
        default=[],
        description="Variables of the mesh's own environment to pass to `command`. In `command`, "
        "`env` and `cwd`, `${NAME}` stands for one of them.",
    )
    cwd: Argument | None = Field(
        default=None,
        description="The folder in which `command` runs. The default is the config's folder.",
    )
    ca_file: FilePath | None = Field(
        default=None,
        description="The full path of a PEM file with a private certificate authority to trust "
        "for this peer.",
    )
    ca_pem: Certificates | None = Field(
        default=None,
        description="The same certificates as for `ca_file`, written out. Use this on Lambda.",
    )
    effect: Effect | None = Field(
        default=None,
        description="The effect of those of its skills that declare none. The default is `read` "
        "for `a2a` and `openai`, and `destructive` otherwise.",
    )
    skills: Annotated[list[Skill], FailFast(), unique("id")] = Field(
        default=[],
        description="What the peer can do. If you leave this out for `a2a`, `hercules` or `mcp`, "
        "the mesh reads it from the peer.",
    )
    health_url: Url | None = Field(
        default=None, description="An address that the mesh checks once a minute."
    )
    max_concurrency: int | None = Field(
        default=None,
        ge=1,
        description="The most calls that the peer gets at one time. By default there is no limit.",
    )
    weight: Weight = Field(
        default=1,
        description="The peer's share of traffic, relative to the other peers of a skill. Use it "
        "for rollouts.",
    )
    drained: bool = Field(default=False, description="If true, the peer gets no new work.")
    pool: AgentId | None = Field(
        default=None,
        description="The name of a group of interchangeable peers. They share skill ids, and so "
        "are each other's failover.",
    )

    @property
    def protocol_spec(self) -> ProtocolSpec:
        return PROTOCOLS[self.protocol]

    @model_validator(mode="after")
    def _address_fits_protocol(self) -> Self:
        for name in _NOT_WITH_COMMAND if self.command else _ONLY_WITH_COMMAND:
            if getattr(self, name):
                advice = "cannot be used with" if self.command else "is used only with"
                raise fault(f"{advice} `command`. Remove it", name)
        for name in ("command", "url_from", "shared_session"):
            if getattr(self, name) and self.protocol != "mcp":
                raise fault("is for MCP servers. Add `protocol: mcp`", name)
        if self.shared_session and self.auth.type == "forward":
            raise fault("cannot be used with forwarded tokens. Remove it", "shared_session")
        if self.command:
            if not self.command[0].strip():
                raise fault("must start with a program, as in [uvx, mcp-server-git]", "command")
            if self.auth.type != "none":
                raise fault("cannot be used with `command`. Pass a secret with `env_from`", "auth")
        elif not self.url:
            advice = "Add it, or a `command`" if self.protocol == "mcp" else "Add it"
            raise fault(f"is required. {advice}", "url")
        elif not self.protocol_spec.invokes_function:
            if problem := url_problem(self.url):
                raise fault(problem, "url")
        elif self.url.split() != [self.url] or self.url.startswith(("http://", "https://")):
            raise fault(
                "must be a function's name or ARN. For a function URL, use `protocol: envelope` "
                "with `auth: {type: sigv4, service: lambda}`",
                "url",
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _model_has_a_skill(cls, data: Any) -> Any:
        """A model cannot list its skills. With none written, it has one with the peer's id."""
        if isinstance(data, dict) and data.get("model") and data.get("skills") in (None, []):
            return data | {"skills": [{"id": data["id"]}]} if data.get("id") else data
        return data

    @model_validator(mode="after")
    def _headers_hold_no_secret(self, info: ValidationInfo) -> Self:
        for name, value in self.headers.items() if info.context is USER_INPUT else ():
            if surely_holds_secret(value, name):
                advice = "Move the header to `headers_from`, as in {token_env: NAME}, or use `auth`"
                raise fault(f"seems to hold a secret. {advice}", "headers", name)
        return self

    @model_validator(mode="after")
    def _command_holds_no_secret(self, info: ValidationInfo) -> Self:
        """The store has a copy of each command, so a secret in one would be in every backup."""
        if info.context is USER_INPUT and self.command:
            problem = "seems to hold a secret. List a variable in `env_from`, and write ${NAME}"
            if has_pasted_secret(self.command):
                raise fault(problem, "command")
            for name, value in self.env.items():
                if is_pasted_secret(value, name):
                    raise fault(problem, "env", name)
        return self

    @model_validator(mode="after")
    def _model_fits_protocol(self, info: ValidationInfo) -> Self:
        if not self.protocol_spec.speaks_chat:
            for name in ("model", "token_prices"):
                if getattr(self, name):
                    raise fault("is for chat models. Add `protocol: openai`", name)
        elif self.url.partition("?")[0].rstrip("/").endswith("/chat/completions"):
            raise fault("must be the base address, as in https://models.example/v1", "url")
        elif info.context is USER_INPUT and not self.model:
            raise fault("is required with `protocol: openai`. Add the model's name", "model")
        return self
