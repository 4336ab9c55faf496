"""Finding what tidyrl's own modules import, without parsing them."""

import ast
from pathlib import Path

import pytest

import tidyrl
from tidyrl.user_code.source import _our_imports

ODD = b"""
import a.b as c,d  # import e
from . import f
from g  import \\
    h
from i import (j,  # k
    m as n)
def o():
    import p
"""


def test_the_imports_of_every_module_are_those_that_python_finds():
    for path in Path(tidyrl.__file__).parent.rglob("*.py"):
        expected = set()
        for node in ast.walk(ast.parse(text := path.read_bytes())):
            if isinstance(node, ast.Import):
                expected |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                expected |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        assert set(_our_imports(text, "tidyrl", lazy=True)) == expected, path


@pytest.mark.parametrize(("lazy", "indented"), [(True, ["p"]), (False, [])])
def test_an_unformatted_edit_hides_no_import(lazy, indented):
    expected = ["a.b", "d", "top", "top.f", "g", "g.h", "i", "i.j", "i.m", *indented]
    assert list(_our_imports(ODD, "top", lazy)) == expected
