import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import napari_fuzzy_pathology as fp

ROOT = Path(fp.__file__).parent
TIERS = [
    {"clustering", "image"},
    {"models"},
    {"colours", "nuclei"},
    {"tissue", "training"},
    {"cells"},
    {"results"},
    {"pipeline"},
    {"studies"},
    {"viewer"},
    {"cli"},
]
TIER_OF = {package: tier for tier, packages in enumerate(TIERS) for package in packages}


def imports_of(package):
    for path in (ROOT / package).rglob("*.py"):
        home = ".".join(path.relative_to(ROOT.parent).parts[:-1])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield resolve_name("." * node.level + (node.module or ""), home).split(".")
            elif isinstance(node, ast.Import):
                yield from (name.name.split(".") for name in node.names)


@pytest.mark.parametrize("package", sorted(TIER_OF))
def test_imports_point_one_way(package):
    imported = list(imports_of(package))
    ours = {parts[1] for parts in imported if parts[0] == fp.__name__ and len(parts) > 1}
    assert not {name for name in ours - {package} if TIER_OF.get(name, -1) >= TIER_OF[package]}
    if package not in ("viewer", "cli"):
        assert not {parts[0] for parts in imported} & {"napari", "magicgui", "qtpy"}
