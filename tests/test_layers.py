import ast

import pytest
from harness import ROOT, run_shell

PACKAGE = ROOT / "speakerfuse"
LAYERS = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
ALLOWED_IMPORTS = {
    "numerics": set(),
    "storage": set(),
    "corpora": {"numerics", "storage"},
    "stages": {"numerics", "storage", "corpora"},
    "runner": {"storage"},
    "reporting": {"numerics", "storage", "corpora", "stages"},
    "recognition": {"numerics", "storage", "corpora", "stages"},
    "cli": {"numerics", "storage", "corpora", "stages", "reporting", "runner", "recognition"},
}


def iter_imports(paths):
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


def find_imported_layers(paths):
    return LAYERS & {parts[1] for parts in iter_imports(paths) if parts[0] == "speakerfuse"}


@pytest.mark.parametrize("layer", sorted(LAYERS | ALLOWED_IMPORTS.keys()))
def test_layer_imports_only_lower_layers(layer):
    assert layer in LAYERS & ALLOWED_IMPORTS.keys(), "ALLOWED_IMPORTS must list every subpackage"
    assert find_imported_layers((PACKAGE / layer).rglob("*.py")) <= ALLOWED_IMPORTS[layer] | {layer}


def test_top_level_modules_import_no_layer():
    entry_point = PACKAGE / "__main__.py"
    assert find_imported_layers([entry_point]) == {"cli"}
    assert not find_imported_layers(set(PACKAGE.glob("*.py")) - {entry_point})


def test_numerics_import_no_io_library():
    libraries = {parts[0] for parts in iter_imports((PACKAGE / "numerics").rglob("*.py"))}
    assert not libraries & {"pathlib", "os", "sys", "h5py", "soundfile", "logging", "click"}


def test_help_loads_no_numerical_library():
    import_log = run_shell("python -X importtime -m speakerfuse --help").stderr
    assert "click" in import_log
    assert "numpy" not in import_log


@pytest.mark.parametrize(
    ("library", "package"),
    [("matplotlib", "reporting/plots"), ("jinja2", "reporting"), ("click", "cli")],
)
def test_library_is_imported_by_one_package(library, package):
    importers = [
        path
        for path in PACKAGE.rglob("*.py")
        if any(parts[0] == library for parts in iter_imports([path]))
    ]
    assert importers
    assert [path for path in importers if not path.is_relative_to(PACKAGE / package)] == []
