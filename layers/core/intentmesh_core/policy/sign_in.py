"""Which caller a valid OIDC token stands for: a listed one, or a user whom a rule admits."""

import re
from collections.abc import Mapping
from typing import Any

from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller, Identity
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.errors import forbidden, unauthenticated

RESOURCE_PATHS = ("", "/mcp", "/mcp/tools")  # clients ask for a token to each by its address
_SCOPE_CLAIMS = ("scope", "scp")  # issuers use either name, for a list or for words in a string
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9._@-]+")
_SUBJECT_CHARS = 80


class AdmittedUser(Caller):
    """A user who is a caller of their own, with the rights and limits of a rule."""

    rule: str  # the id of that entry in `callers`


def audiences(identity: Identity) -> list[str]:
    """What a token's `aud` may be. The Host header never counts, since a caller chooses it."""
    named = [identity.oidc.audience] if identity.oidc else []
    if base := (identity.public_url or "").rstrip("/"):
        named += [base + path + end for path in RESOURCE_PATHS for end in ("", "/")]
    return named


def user_id(subject: str) -> str:
    """The id depends on the subject alone, so a user keeps their keys when their groups change."""
    stem = _NOT_IN_AN_ID.sub("_", subject)[:_SUBJECT_CHARS]
    if stem == subject:
        return f"oidc:{subject}"
    return f"oidc:{stem}:{short_digest(subject.encode(errors='backslashreplace'))}"


def caller_of_token(catalogue: Catalogue, claims: Mapping[str, Any]) -> Caller:
    """The caller with the token's subject, or else its user under the first rule that fits."""
    subject = claims["sub"]
    for caller in catalogue.callers:
        if subject and caller.oidc_subject == subject:
            return caller
    rules = [caller for caller in catalogue.callers if caller.oidc_claims]
    if not (rules and subject):
        raise unauthenticated("The token is valid, but no caller has its `oidc_subject`.")
    id = user_id(subject)
    if id in catalogue.caller_by_id:
        raise forbidden("id_taken", f"A listed caller has the id {id!r}. Ask an operator.")
    for rule in rules:
        if all(_has(claims, name, value) for name, value in (rule.oidc_claims or {}).items()):
            return _admitted(id, rule)
    message = "You are signed in, but your token has the claims of no caller. Ask an operator."
    raise forbidden("not_admitted", message)


def recorded_caller(catalogue: Catalogue, id: str, rule: str | None) -> Caller:
    """The caller of stored work, with the limits that apply to it now."""
    entry = catalogue.caller_by_id.get(rule or id)
    if entry is None:
        return Caller.model_construct(id=id)
    return _admitted(id, entry) if rule else entry


def rule_of(caller: Caller) -> str | None:
    return caller.rule if isinstance(caller, AdmittedUser) else None


def scopes_to_ask_for(catalogue: Catalogue) -> list[str]:
    """What a client should ask the issuer for: by default, the scopes that agents' rules need."""
    if (oidc := catalogue.identity.oidc) and oidc.scopes is not None:
        return oidc.scopes
    rules = [caller.oidc_claims or {} for caller in catalogue.callers if not caller.is_operator]
    needed = " ".join(rule.get(name, "") for rule in rules for name in _SCOPE_CLAIMS)
    return list(dict.fromkeys(needed.split()))


def _admitted(id: str, rule: Caller) -> AdmittedUser:
    fields: dict[str, Any] = vars(rule) | {"id": id, "rule": rule.id}
    return AdmittedUser.model_construct(**fields)


def _has(claims: Mapping[str, Any], name: str, wanted: str) -> bool:
    if name in _SCOPE_CLAIMS:
        values = (value for each in _SCOPE_CLAIMS for value in _texts(claims.get(each)))
        return set(wanted.split()) <= {word for value in values for word in value.split(" ")}
    found: Any = claims
    for step in [name] if name in claims else name.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    return wanted in _texts(found)


def _texts(claim: Any) -> list[str]:
    """A claim's values as a config would write them."""
    values = claim if isinstance(claim, list) else [claim]
    return [
        value if isinstance(value, str) else str(value).lower()
        for value in values
        if isinstance(value, str | int)
    ]
