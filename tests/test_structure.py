"""What import-linter cannot see."""

import ast
from collections import Counter

from harness.cli.app import COMMANDS
from tests.support import ROOT


def test_each_public_class_has_a_name_of_its_own():
    paths = [path for top in ("allocators", "harness") for path in (ROOT / top).rglob("*.py")]
    nodes = [node for path in paths for node in ast.parse(path.read_text()).body]

    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))

    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


def test_each_command_has_a_file_named_after_it():
    files = {path.stem for path in (ROOT / "harness" / "cli").glob("*.py")}

    assert files - {"__init__", "app", "main", "options", "output"} == set(COMMANDS)
