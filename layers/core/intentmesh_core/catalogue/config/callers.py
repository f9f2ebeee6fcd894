"""The `callers` and `identity` sections of mesh.yaml."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    FailFast,
    Field,
    model_validator,
)

from intentmesh_core.catalogue.config.credentials import SecretRef
from intentmesh_core.catalogue.config.section import Section
from intentmesh_core.model.config_values import (
    AgentId,
    ClaimText,
    Digests,
    Network,
    RoleArn,
    Scope,
    SkillId,
    Url,
    fault,
)
from intentmesh_core.model.values import Usd, any_spelling

Role = Literal["agent", "operator"]


class Caller(Section):
    """Someone who may use the mesh."""

    id: AgentId = Field(description="The caller's name, which is the `sender` of its requests.")
    token_sha256: Digests | None = Field(
        default=None,
        description="The digest of its bearer token, from `intentmesh token`. Give a list while "
        "you rotate the token.",
    )
    iam_role_arn: RoleArn | None = Field(
        default=None, description="The IAM role with which it signs requests to a stack."
    )
    oidc_subject: str | None = Field(
        default=None, description="The `sub` claim of its OIDC tokens."
    )
    oidc_claims: dict[ClaimText, ClaimText] | None = Field(
        default=None,
        min_length=1,
        description="Makes this entry a rule. Each user whose OIDC token has these claims is "
        "admitted as a caller of their own.",
    )
    role: Annotated[Role, BeforeValidator(any_spelling(Role))] = Field(
        default="agent",
        description="An `operator` can see and change everything. An `agent` sees only its own "
        "delegations.",
    )
    allow: Annotated[list[SkillId], Field(fail_fast=True)] | None = Field(
        default=None, description="The skills that it may use. By default it may use all of them."
    )
    budget_usd_per_day: Usd | None = Field(
        default=None,
        description="The most that it may spend in a UTC day. By default there is no limit.",
    )
    rate_per_minute: int | None = Field(
        default=None,
        ge=0,
        description="The most calls that it may make in a minute. By default there is no limit.",
    )
    reply_to: Annotated[list[Url], FailFast()] = Field(
        default=[],
        description="The addresses to which its callbacks may go. Each is an exact origin and a "
        "path prefix.",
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

    issuer: str = Field(min_length=1, description="The `iss` claim that tokens must have.")
    audience: str = Field(min_length=1, description="The `aud` claim that tokens must have.")
    jwks_url: Url = Field(description="The address of the issuer's public keys.")
    scopes: Annotated[list[Scope], Field(fail_fast=True)] | None = Field(
        default=None,
        description="The scopes that MCP clients are told to ask for. The default is those that "
        "agents' `oidc_claims` need.",
    )


class Identity(Section):
    """How the mesh names itself, and credentials other than the callers' own tokens."""

    agent_id: AgentId = Field(default="intentmesh", description="The mesh's own id.")
    public_url: Url | None = Field(
        default=None,
        description="The address at which callers and peers reach the mesh. By default it is "
        "taken from each request.",
    )
    trusted_proxies: list[Network] = Field(
        default=[],
        description="The addresses or networks of proxies whose `X-Forwarded-Proto` and "
        "`X-Forwarded-Host` headers the mesh believes.",
    )
    oidc: Oidc | None = Field(
        default=None, description="The OpenID Connect provider whose tokens callers may use."
    )
    hercules_secret: SecretRef | None = Field(
        default=None, description="Where the shared secret that signs Hercules tokens is kept."
    )
