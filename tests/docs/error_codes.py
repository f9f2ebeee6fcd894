"""Finds the error codes in the product's source, without running it."""

import ast

from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from tests.docs.reader import ROOT

SOURCES = ("layers/core", "shared", "functions")
# These have a `code` too, which is not an error's: a reason to leave a peer out of a choice, a
# warning of `check`, a JSON-RPC number, a row of history or of the log, or a code of AWS.
OTHER_CODES = {"Exclusion", "ExclusionCause", "ConfigWarning", "RpcError", "Summary", "_advice"}
OTHER_CODES |= {"count", "log"}
NOT_A_PEER_CODE = ("ok", "accepted", "schema_mismatch")


def _nodes():
    paths = [path for root in SOURCES for path in (ROOT / root).rglob("*.py")]
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def _name(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _parameters(node):
    """The names that a function or a class takes, in order, with their defaults."""
    if isinstance(node, ast.FunctionDef):
        names = [each.arg for each in node.args.posonlyargs + node.args.args if each.arg != "self"]
        defaults = [None] * (len(names) - len(node.args.defaults)) + node.args.defaults
        named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        return dict(zip(names, defaults, strict=True)) | {each.arg: value for each, value in named}
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return _parameters(member)
    return {_name(each.target): each.value for each in node.body if isinstance(each, ast.AnnAssign)}


def _code_expressions(nodes):
    """Each expression that is given as a `code`."""
    places = {"__init__": 1}  # as in a subclass of MeshError
    for node in nodes:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name != "__init__":
            parameters = _parameters(node)
            if "code" in parameters and node.name not in OTHER_CODES:
                places[node.name] = list(parameters).index("code")
                if parameters["code"]:
                    yield parameters["code"]
    for node in nodes:
        if isinstance(node, ast.Call) and (name := _name(node.func)) not in OTHER_CODES:
            yield from (each.value for each in node.keywords if each.arg == "code")
            if name in places:
                yield from node.args[places[name] :][:1]
        yield from _assigned_to_code(node)


def _assigned_to_code(node):
    if isinstance(node, ast.Assign) and _name(node.targets[0]) == "code":
        yield node.value
    elif isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        yield from (value for key, value in pairs if getattr(key, "value", None) == "code")


def _values(expression, nodes):
    """The strings that an expression can be. One that only passes a code on has none."""
    match expression:
        case ast.Constant(str(value)) if value.isidentifier():
            yield value
        case ast.IfExp(body=one, orelse=other):
            yield from (*_values(one, nodes), *_values(other, nodes))
        case ast.Name(name) if name.isupper():
            for node in nodes:
                if isinstance(node, ast.Assign) and _name(node.targets[0]) == name:
                    yield from _values(node.value, nodes)
        case ast.JoinedStr():
            assert ast.unparse(expression) == "f'peer_{self.outcome}'", "Add a case for this code."
            for outcome, traits in OUTCOME_TRAITS.items():
                if traits.started and traits.answered and outcome not in NOT_A_PEER_CODE:
                    yield f"peer_{outcome}"


def error_codes():
    nodes = _nodes()
    return {code for expression in _code_expressions(nodes) for code in _values(expression, nodes)}
