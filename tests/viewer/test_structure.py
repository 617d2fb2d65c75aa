"""Static checks of the viewer package's source."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import napari_fuzzy_pathology as fp

ROOT = Path(fp.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in (ROOT / "viewer").rglob("*.py")
}


def iter_imports(module):
    """Yield every imported name, including deferred and type-checking imports."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_imports_have_no_cycle():
    graph = {module: MODULES.keys() & set(iter_imports(module)) for module in MODULES}
    assert f"{fp.__name__}.viewer.saved_work" in graph[f"{fp.__name__}.viewer.showing"]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(f"import cycle: {error.args[1]}")


def test_only_workarounds_module_uses_private_api():
    offenders = set()
    for module, tree in MODULES.items():
        nodes = list(ast.walk(tree))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        defined |= {
            node.attr
            for node in attributes
            if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
        }
        used = {node.attr for node in attributes} - defined
        used |= {part for name in iter_imports(module) for part in name.split(".")}
        if any(map(is_private, used)):
            offenders.add(module.rpartition(".")[2])
    assert offenders == {"workarounds"}
