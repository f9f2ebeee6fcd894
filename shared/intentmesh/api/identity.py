"""Find the configured caller for a token or an IAM role."""

from typing import TYPE_CHECKING, NamedTuple

from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import SecretMissing
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model.digests import token_digest
from intentmesh_core.model.errors import unauthenticated
from intentmesh_core.policy.sign_in import audiences, caller_of_token

if TYPE_CHECKING:
    from intentmesh.protocols.hercules_token import Claims

LOCAL = Caller(id="local", role="operator")


class Principal(NamedTuple):
    caller: Caller
    # Set for a Hercules token. The envelope cannot lower its depth or change its root request.
    hercules_claims: "Claims | None" = None


async def by_token(mesh: Mesh, catalogue: Catalogue, token: str) -> Principal:
    """Try a static token, then an OIDC token, then a Hercules token."""
    if caller := catalogue.caller_by_digest.get(token_digest(token)):
        return Principal(caller)
    identity = catalogue.identity
    if identity.oidc and token.count(".") == 2:
        signed = await mesh.oidc.claims(token, identity.oidc, audiences(identity))
        return Principal(caller_of_token(catalogue, signed))
    if identity.hercules_secret and token.count(".") == 1:
        from intentmesh.protocols.hercules_token import verify

        try:
            secret = await mesh.secrets.read(identity.hercules_secret)
        except SecretMissing as error:
            mesh.telemetry.log("secret_missing", level="error", cause=str(error))
            raise unauthenticated("The mesh cannot check Hercules tokens just now.") from error
        claims = verify(token, secret=secret, audience=identity.agent_id, now=mesh.clock.now())
        caller = catalogue.caller_by_id.get(claims.subject)
        # Never accept an operator here: every Hercules agent can sign a token for any subject.
        if caller and not (caller.is_operator or caller.oidc_claims):
            return Principal(caller, claims)
        raise unauthenticated("The token is valid, but no caller of role `agent` is its subject.")
    raise unauthenticated("The token is not known. Check it against the callers in mesh.yaml.")


def _role(arn: str) -> tuple[str, ...]:
    """Reduce a role's ARN to its partition, account and name.

    The path is left out, because the ARN of an assumed-role session does not include it.
    """
    parts = arn.split(":", 5)
    if len(parts) < 6:
        return (arn,)
    kind, *path = parts[5].split("/")
    if kind not in ("role", "assumed-role") or not path:
        return (arn,)
    return parts[1], parts[4], path[0] if kind == "assumed-role" else path[-1]


def by_iam(catalogue: Catalogue, arn: str) -> Principal:
    """The caller for an ARN that API Gateway has authenticated."""
    role = _role(arn)
    for caller in catalogue.callers:
        if caller.iam_role_arn and _role(caller.iam_role_arn) == role:
            return Principal(caller)
    raise unauthenticated("No caller has your role as its `iam_role_arn`. Add one, then apply.")
