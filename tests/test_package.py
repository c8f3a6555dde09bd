"""The package as a notebook, an editor and a reader see it."""

import ast
import importlib.metadata
import importlib.util
from pathlib import Path

import pytest

import ppgeo

SOURCE = Path(ppgeo.__file__).parent


def test_editors_and_python_see_the_same_names():
    tree = ast.parse((SOURCE / "__init__.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("ppgeo")]
    homes = {alias.name: node.module for node in imports for alias in node.names}
    del homes["require_extra"]
    assert {name: getattr(ppgeo, name).__module__ for name in ppgeo.__all__} == homes
    assert set(dir(ppgeo)) == {*homes, "__version__"}


def test_the_version_is_that_of_the_distribution():
    assert ppgeo.__version__ == importlib.metadata.version("ppgeo")


def test_a_missing_extra_is_named_when_the_function_is_called(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    collect = ppgeo.collect
    with pytest.raises(ppgeo.UserError, match="'sim' extra"):
        collect("logs")


def test_each_line_assigns_one_thing():
    """A tuple of values is allowed only where it reads what it overwrites, as a swap does."""
    offenders = []
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Assign) and all(
                isinstance(side, ast.Tuple) for side in (*node.targets, node.value)
            ):
                written = {ast.unparse(target) for target in node.targets[0].elts}
                read = {ast.unparse(part) for part in ast.walk(node.value) if isinstance(part, ast.expr)}
                if not written & read:
                    offenders.append(f"{path.relative_to(SOURCE)}:{node.lineno}")
    assert not offenders
