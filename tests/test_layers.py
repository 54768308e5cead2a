"""Imports point down the table in docs/architecture.md."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def layers():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.MULTILINE)
    names = [name for row in rows for name in re.findall(r"`(\w+)/?`", row)]
    return {name: place for place, name in enumerate(names)}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_every_module_imports_only_those_after_it():
    order, upward = layers(), set()
    for path in (ROOT / "jbayes").rglob("*.py"):
        own = path.relative_to(ROOT / "jbayes").parts[0].removesuffix(".py")
        if not own.startswith("__"):
            assert own in order, f"{own} is not in the table"
            used = {parts[1] for parts in imports(path) if parts[0] == "jbayes" and len(parts) > 1}
            upward |= {(own, other) for other in used & set(order) if order[other] < order[own]}
    assert not upward


def test_no_two_classes_share_a_name():
    modules = (ast.parse(path.read_text("utf-8")) for path in (ROOT / "jbayes").rglob("*.py"))
    names = Counter(
        node.name.lstrip("_") for module in modules for node in module.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
