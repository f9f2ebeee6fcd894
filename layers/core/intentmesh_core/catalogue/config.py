"""The shape of mesh.yaml. Field descriptions become the JSON Schema that editors show."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    ValidationInfo,
    model_validator,
)

from intentmesh_core.catalogue.protocols import PROTOCOLS, ProtocolName, ProtocolSpec
from intentmesh_core.catalogue.secret_signs import surely_holds_secret
from intentmesh_core.model import limits
from intentmesh_core.model.config_values import (
    AgentId,
    Argument,
    Certificates,
    ClaimText,
    Digests,
    EnvName,
    ExtraHeaderName,
    FilePath,
    HeaderName,
    HeaderText,
    Network,
    Origin,
    RoleArn,
    Scope,
    SkillId,
    Text,
    Texts,
    Url,
    VariableName,
    Weight,
    fault,
    looks_pasted,
    may_be_secret,
    unique,
    url_problem,
)
from intentmesh_core.model.validation import USER_INPUT
from intentmesh_core.model.values import Classification, Effect, Trust, Unit, Usd, any_spelling

AuthType = Literal["none", "bearer", "forward", "oauth2", "sigv4", "apikey", "hercules"]
SelectionMode = Literal["weighted", "best"]
FallbackMode = Literal["never", "on_no_embedding", "always"]
Role = Literal["agent", "operator"]

_KEYS_FOR_A_SECRET = ("token", "secret", "client_secret", "password", "api_key", "key", "value")
_AWS_NAME = re.compile(r"[\w/+=.@:!-]+", re.ASCII)
_NAME_IT = "Keep the secret elsewhere, and name it with `token_env` or `token_secret`"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ScoreWeights(Section):
    """How much each part counts in a peer's score."""

    health: Weight = Field(default=0.30, description="Recent success rate.")
    latency: Weight = Field(default=0.20, description="Recent speed.")
    quality: Weight = Field(default=0.25, description="Declared quality and callers' feedback.")
    trust: Weight = Field(default=0.25, description="The peer's trust level.")


class BreakerSettings(Section):
    """When a failing peer stops getting traffic."""

    failures: int = Field(default=5, ge=1, le=20, description="Failures in a row that open it.")
    open_s: float = Field(
        default=60, gt=0, le=limits.DAY_S, description="The longest wait for a probe."
    )


class Router(Section):
    """How a peer is chosen and tried."""

    enabled: bool = Field(default=True, description="If false, nothing is delegated.")
    fallback_to_peer: bool = Field(
        default=True, description="If false, only a request with `recipient` goes to a peer."
    )
    default_intent: str | None = Field(
        default=None,
        min_length=1,
        max_length=limits.ID_CHARS,
        description="The skill that gets text which nothing else fits. Its effect applies.",
    )
    max_peer_candidates: int = Field(default=10, ge=1, description="Candidates kept, best first.")
    default_timeout_ms: int = Field(
        default=600_000,
        ge=1,
        le=limits.TIMEOUT_S * 1000,
        description="How long work may take if it names no deadline.",
    )
    min_confidence_threshold: Unit = Field(
        default=0.2, description="The lowest peer score that is routable."
    )
    local_confidence_threshold: Unit = Field(
        default=0.5, description="The match confidence at which the sender's own skill wins."
    )
    weights: ScoreWeights = Field(default_factory=ScoreWeights)
    max_attempts: int = Field(default=3, ge=1, le=20, description="Attempts for one request.")
    breaker: BreakerSettings = Field(default_factory=BreakerSettings)
    selection: Annotated[SelectionMode, BeforeValidator(any_spelling(SelectionMode))] = Field(
        default="weighted", description="Share traffic by score, or always take the best."
    )


class Policy(Section):
    """Rules that hold for every request."""

    min_trust: Trust = Field(
        default="provisionally-trusted", description="The lowest trust level that gets work."
    )
    max_depth: int = Field(
        default=3, ge=1, le=32, description="A request that arrives at this depth is rejected."
    )
    max_root_cost_usd: Usd = Field(
        default=Decimal(5), description="The cost of all delegations under one root request."
    )
    max_root_calls: int = Field(
        default=100, ge=1, description="The number of delegations under one root request."
    )
    allow_origins: Annotated[list[Origin], FailFast()] = Field(
        default=[], description="Private origins that cards and registrations may name."
    )


class History(Section):
    """What operators can look back on."""

    retention_days: int = Field(default=1, ge=1, le=30, description="Days that history is kept.")
    payloads: bool = Field(default=False, description="Show payloads and results to operators.")


class SecretRef(Section):
    """Where a secret is kept. The secret itself never enters the config or the store."""

    token_env: EnvName | None = Field(default=None, description="An environment variable.")
    token_secret: str | None = Field(default=None, description="A Secrets Manager name or ARN.")
    token_parameter: str | None = Field(default=None, description="An SSM parameter name.")
    token_file: FilePath | None = Field(default=None, description="A file, read on each use.")

    @property
    def places(self) -> list[str]:
        return [name for name in SecretRef.model_fields if getattr(self, name)]

    @property
    def shown_name(self) -> str:
        """The secret's name for use in messages, or a stand-in if it looks like a secret itself.

        Messages reach callers, and people sometimes paste a secret where its name belongs.
        """
        name: str = getattr(self, self.places[0])
        is_hidden = may_be_secret(name) or self.is_pasted_secret
        return f"that `{self.places[0]}` names" if is_hidden else name

    @property
    def is_pasted_secret(self) -> bool:
        """Whether the secret itself seems to have been written where its name belongs."""
        names = filter(None, (self.token_env, self.token_secret, self.token_parameter))
        return any(looks_pasted(name) or not _AWS_NAME.fullmatch(name) for name in names)

    @model_validator(mode="before")
    @classmethod
    def _has_no_key_for_a_secret(cls, data: Any) -> Any:
        for key in _KEYS_FOR_A_SECRET if isinstance(data, dict) else ():
            if key in data:
                raise fault(f"is not a known key. {_NAME_IT}", key)
        return data

    @model_validator(mode="after")
    def _names_one_place(self, info: ValidationInfo) -> Self:
        if info.context is USER_INPUT and self.is_pasted_secret:
            message = (
                "looks like a secret, not the name of one. Keep the secret elsewhere, and give "
                "its name. If this is a name, use one made of plain words, or an ARN"
            )
            raise fault(message, self.places[0])
        if len(self.places) > 1:
            raise fault(f"cannot be used with {self.places[0]}. Keep one", self.places[1])
        return self


class PeerAuth(SecretRef):
    """The credentials that the mesh shows to a peer."""

    type: Annotated[AuthType, BeforeValidator(any_spelling(AuthType))] = Field(
        default="none", description="`forward` passes on the envelope's auth.token."
    )
    header: HeaderName = Field(default="X-Api-Key", description="The header for `apikey`.")
    service: str = Field(default="execute-api", description="The AWS service for `sigv4`.")
    region: str | None = Field(default=None, description="The AWS region for `sigv4`.")
    token_url: Url | None = Field(default=None, description="The token endpoint for `oauth2`.")
    client_id: str | None = Field(default=None, description="The mesh's client id for `oauth2`.")
    scope: str | None = Field(default=None, description="For `oauth2`: scopes, with spaces.")
    audience: str | None = Field(default=None, description="For `oauth2`, if the issuer needs one.")

    @model_validator(mode="after")
    def _secret_fits_type(self) -> Self:
        if self.type in ("bearer", "apikey", "oauth2") and not self.places:
            raise fault(f"{self.type} needs token_env, token_secret or token_parameter. Add one")
        for name in ("token_url", "client_id"):
            if self.type == "oauth2" and not getattr(self, name):
                raise fault("is required with `type: oauth2`. Add it", name)
        for name in ("token_url", "client_id", "scope", "audience"):
            if self.type != "oauth2" and getattr(self, name):
                raise fault("is used only with `type: oauth2`. Set that, or remove it", name)
        if self.type in ("none", "forward", "sigv4") and self.places:
            raise fault(
                f"is not used with `type: {self.type}`. Remove it, or set `type: bearer`",
                self.places[0],
            )
        return self

    @model_validator(mode="after")
    def _settings_hold_no_secret(self, info: ValidationInfo) -> Self:
        if info.context is not USER_INPUT:
            return self
        # An id, an address or an audience may well look random. These other parts never do.
        plain = {"header": self.header, "service": self.service, "region": self.region}
        plain["client_id"] = (self.client_id or "").partition(":")[2]
        for name in ("token_url", "scope", "audience", *plain):
            is_random = "/" not in (part := plain.get(name) or "") and looks_pasted(part)
            if is_random or surely_holds_secret(getattr(self, name) or ""):
                raise fault(f"seems to hold a secret. {_NAME_IT}", name)
        return self


class SecretHeader(SecretRef):
    """A header whose value is a secret."""

    prefix: HeaderText = Field(default="", description='Put before the secret, as in "Basic ".')

    @model_validator(mode="after")
    def _names_its_secret(self, info: ValidationInfo) -> Self:
        if info.context is USER_INPUT:
            if looks_pasted(self.prefix):
                raise fault(f"seems to hold a secret. {_NAME_IT}", "prefix")
            if not self.places:
                raise fault("needs token_env, token_file, token_secret or token_parameter. Add one")
        return self


class Skill(Section):
    """One thing that a peer can do. Peers that share an id are each other's failover."""

    id: SkillId = Field(description="What callers send as `intent`.")
    description: Text = Field(default="", description="What it does, in a sentence.")
    examples: Texts = Field(default=[], description="Requests as users would word them.")
    keywords: Texts = Field(default=[], description="Words that alone choose this skill.")
    tags: Texts = Field(default=[], description="Topics, used when nothing else matches.")
    input_types: Texts = Field(default=[], description="Kinds of input that it takes.")
    input_schema: dict[str, Any] | None = Field(
        default=None, description="A JSON Schema that its payload must fit."
    )
    cost_usd: Usd = Field(default=Decimal(0), description="The price of one call.")
    quality: Unit | None = Field(default=None, description="Expected quality, from 0 to 1.")
    idempotent: bool = Field(default=False, description="Safe to run twice.")
    effect: Effect | None = Field(
        default=None, description="What it changes, which decides whether text alone can run it."
    )
    own_effect: Effect | None = Field(
        default=None, description="The effect that the peer itself gave. `effect` wins over it."
    )
    approval: bool = Field(default=False, description="Hold each call until an operator approves.")
    remote_id: SkillId | None = Field(
        default=None, description="The peer's own name for the skill, where it differs."
    )


class TokenPrices(Section):
    """What a model's tokens cost. A call costs this on top of its skill's `cost_usd`."""

    input_usd_per_million: Usd = Field(description="The price of a million input tokens.")
    output_usd_per_million: Usd = Field(description="The price of a million output tokens.")
    cached_usd_per_million: Usd | None = Field(
        default=None, description="The price of a million cached input tokens, where it differs."
    )
    max_output_tokens: int = Field(
        default=4096, ge=1, le=10**9, description="Reserved for a request that names no limit."
    )


_ONLY_WITH_COMMAND = ("env", "env_from", "cwd")
_NOT_WITH_COMMAND = ("url", "url_from", "headers", "headers_from", "health_url")


class PeerSpec(Section):
    """A peer as an operator writes it."""

    id: AgentId = Field(description="A peer acts as the caller that has this id.")
    url: str = Field(
        default="", max_length=2048, description="Its address; for `lambda`, a name or ARN."
    )
    name: Text = Field(default="", description="A name for people to read.")
    protocol: Annotated[ProtocolName, BeforeValidator(any_spelling(ProtocolName))] = Field(
        default="envelope", description="How the mesh talks to it."
    )
    trust: Trust = Field(default="unverified", description="Below policy.min_trust, it is idle.")
    clearance: Classification = Field(
        default="internal", description="The most sensitive `classification` that it may get."
    )
    auth: PeerAuth = Field(default_factory=PeerAuth)
    headers: dict[ExtraHeaderName, HeaderText] = Field(
        default={}, description="Plain headers, sent with every request."
    )
    headers_from: dict[ExtraHeaderName, SecretHeader] = Field(
        default={}, description="Headers that hold a secret, each with where that is kept."
    )
    url_from: SecretRef | None = Field(
        default=None, description="For `mcp`: where the whole address is kept, if it has a secret."
    )
    model: Text | None = Field(default=None, description="For `openai`: the model's name there.")
    token_prices: TokenPrices | None = Field(
        default=None, description="For `openai`: what its tokens cost."
    )
    shared_session: bool = Field(
        default=False, description="For `mcp`: all callers use one session, or one process."
    )
    command: Annotated[list[Argument], FailFast()] = Field(
        default=[], description="In place of `url`: an MCP server that `serve` starts."
    )
    env: dict[VariableName, Argument] = Field(
        default={}, description="Plain environment variables for `command`."
    )
    env_from: Annotated[list[EnvName], FailFast()] = Field(
        default=[], description="Variables of `serve` to pass on, and to put in place of ${NAME}."
    )
    cwd: Argument | None = Field(
        default=None, description="The folder in which `command` runs. By default, the config's."
    )
    ca_file: FilePath | None = Field(default=None, description="A private CA to trust, as PEM.")
    ca_pem: Certificates | None = Field(default=None, description="The same, written out.")
    effect: Effect | None = Field(
        default=None, description="The effect of its skills that declare none."
    )
    skills: Annotated[list[Skill], FailFast(), unique("id")] = Field(
        default=[], description="Left out for a2a, hercules and mcp, they are read from the peer."
    )
    health_url: Url | None = Field(default=None, description="Probed once a minute.")
    max_concurrency: int | None = Field(default=None, ge=1, description="Calls at one time.")
    weight: Weight = Field(default=1, description="Scales its share of a pool's traffic.")
    drained: bool = Field(default=False, description="If true, it gets no new work.")
    pool: AgentId | None = Field(
        default=None,
        description="Peers of one pool share skill ids, and so are each other's failover.",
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


class Caller(Section):
    """Someone who may use the mesh."""

    id: AgentId = Field(description="The `sender` of its requests.")
    token_sha256: Digests | None = Field(
        default=None, description="From `intentmesh token`; a list while it is rotated."
    )
    iam_role_arn: RoleArn | None = Field(default=None, description="Its role, under IAM auth.")
    oidc_subject: str | None = Field(default=None, description="The `sub` of its OIDC tokens.")
    oidc_claims: dict[ClaimText, ClaimText] | None = Field(
        default=None,
        min_length=1,
        description="Admits each user whose OIDC token has these claims, as a caller of their own.",
    )
    role: Annotated[Role, BeforeValidator(any_spelling(Role))] = Field(
        default="agent", description="An operator can see and change everything."
    )
    allow: Annotated[list[SkillId], Field(fail_fast=True)] | None = Field(
        default=None, description="The intents that it may use. Left out: every intent."
    )
    budget_usd_per_day: Usd | None = Field(default=None, description="Its spend in a UTC day.")
    rate_per_minute: int | None = Field(default=None, ge=0, description="Its calls in a minute.")
    reply_to: Annotated[list[Url], FailFast()] = Field(
        default=[], description="Where results may go: an exact origin and a path prefix."
    )

    @model_validator(mode="after")
    def _rule_or_one_caller(self) -> Self:
        if self.oidc_claims and (self.token_sha256 or self.iam_role_arn or self.oidc_subject):
            raise fault("admits many users, so it needs an entry of its own", "oidc_claims")
        return self

    @property
    def is_operator(self) -> bool:
        return self.role == "operator"

    def may_use(self, intent: str) -> bool:
        return self.allow is None or intent in self.allow


class Oidc(Section):
    """The identity provider whose JWTs callers may show."""

    issuer: str = Field(min_length=1, description="The tokens' `iss`.")
    audience: str = Field(min_length=1, description="The tokens' `aud`.")
    jwks_url: Url = Field(description="Where the issuer's public keys are.")
    scopes: Annotated[list[Scope], Field(fail_fast=True)] | None = Field(
        default=None, description="What MCP clients ask for. Left out: those in `oidc_claims`."
    )


class Identity(Section):
    """How the mesh names itself, and credentials other than the callers' own tokens."""

    agent_id: AgentId = Field(default="intentmesh", description="The mesh's own id.")
    public_url: Url | None = Field(default=None, description="The address that callers use.")
    trusted_proxies: list[Network] = Field(
        default=[], description="Addresses or networks whose X-Forwarded-Proto and -Host hold."
    )
    oidc: Oidc | None = None
    hercules_secret: SecretRef | None = Field(
        default=None, description="The shared secret that signs Hercules tokens."
    )
