"""Where secrets are kept, and how the mesh authenticates to a peer."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    model_validator,
)

from intentmesh_core.catalogue.config.section import Section
from intentmesh_core.catalogue.secret_signs import surely_holds_secret
from intentmesh_core.model.config_values import (
    EnvName,
    FilePath,
    HeaderName,
    HeaderText,
    Url,
    fault,
    looks_pasted,
    may_be_secret,
)
from intentmesh_core.model.validation import USER_INPUT
from intentmesh_core.model.values import any_spelling

AuthType = Literal["none", "bearer", "forward", "oauth2", "sigv4", "apikey", "hercules"]
_KEYS_FOR_A_SECRET = ("token", "secret", "client_secret", "password", "api_key", "key", "value")
_AWS_NAME = re.compile(r"[\w/+=.@:!-]+", re.ASCII)
_NAME_IT = "Keep the secret elsewhere, and name it with `token_env` or `token_secret`"


class SecretRef(Section):
    """Where a secret is kept. The secret itself never enters the config or the store."""

    token_env: EnvName | None = Field(
        default=None, description="The name of the environment variable that holds the secret."
    )
    token_secret: str | None = Field(
        default=None, description="The name or ARN of the secret in AWS Secrets Manager."
    )
    token_parameter: str | None = Field(
        default=None, description="The name of the SSM parameter that holds the secret."
    )
    token_file: FilePath | None = Field(
        default=None,
        description="The full path of a file that holds the secret. It is read on each use.",
    )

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
        default="none",
        description="How the mesh authenticates to the peer. `forward` passes on the request's "
        "own `auth.token`, and `hercules` sends a signed token.",
    )
    header: HeaderName = Field(
        default="X-Api-Key", description="For `apikey`, the header that carries the key."
    )
    service: str = Field(
        default="execute-api", description="For `sigv4`, the AWS service to sign for."
    )
    region: str | None = Field(
        default=None,
        description="For `sigv4`, the AWS region to sign for. By default it is read from the "
        "peer's host name.",
    )
    token_url: Url | None = Field(
        default=None, description="For `oauth2`, the address of the token endpoint."
    )
    client_id: str | None = Field(
        default=None,
        description="For `oauth2`, the mesh's client id. The secret is the client secret.",
    )
    scope: str | None = Field(
        default=None, description="For `oauth2`, the scopes to ask for, separated by spaces."
    )
    audience: str | None = Field(
        default=None, description="For `oauth2`, the audience to ask for, if the issuer needs one."
    )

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

    prefix: HeaderText = Field(
        default="", description='Text to put before the secret, as in "Basic ".'
    )

    @model_validator(mode="after")
    def _names_its_secret(self, info: ValidationInfo) -> Self:
        if info.context is USER_INPUT:
            if looks_pasted(self.prefix):
                raise fault(f"seems to hold a secret. {_NAME_IT}", "prefix")
            if not self.places:
                raise fault("needs token_env, token_file, token_secret or token_parameter. Add one")
        return self
