"""What the import contracts cannot see: the store is also reachable as an attribute of the mesh."""

import ast
from pathlib import Path

import pytest

import intentmesh


@pytest.mark.parametrize("layer", ["api", "protocols"])
def test_a_layer_that_only_translates_never_reaches_the_store(layer):
    files = list((Path(intentmesh.__file__).parent / layer).rglob("*.py"))
    uses = [
        f"{file}:{node.lineno}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in ("store", "table")
    ]
    assert files
    assert uses == []
