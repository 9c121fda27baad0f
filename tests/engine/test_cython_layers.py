"""The Cython modules form layers without cycles. import-linter cannot check them, because it reads only Python."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

EXT_DIRECTORY = Path(__file__).parents[2] / "ext"

# Highest first. A module may import its own layer and the layers that follow it.
LAYERS = (
    "streamflow.log",
    "streamflow.languages",
    "streamflow.activities",
    "streamflow._core.input",
    "streamflow._core.shard",
    "streamflow._core.ops",
    "streamflow._core.vm",
    "streamflow._core.state",
    "streamflow._core.expressions",
    "streamflow._core.values",
    "streamflow._core.base",
    "streamflow.stored_format",
    "streamflow.errors",
    "streamflow.durations",
    "streamflow.activity_protocol",
    "streamflow.error_messages",
)

IMPORT_STATEMENT = re.compile(
    r"^[ \t]*(?:from (?P<source>[\w.]+) )?c?import (?P<names>\([^)]*\)|[^#\n]*)", re.MULTILINE
)


def parse_imports(module, text):
    """Yields the qualified name of everything that the source `text` of `module` imports or cimports."""
    for statement in IMPORT_STATEMENT.finditer(text):
        source = statement["source"] or ""
        if level := len(source) - len(source.lstrip(".")):
            source = ".".join([*module.split(".")[:-level], source[level:]]).rstrip(".")
        for item in statement["names"].strip("()").split(","):
            if words := item.split():
                yield f"{source}.{words[0]}".lstrip(".")


def build_import_graph(directory):
    """Maps each module under `directory` to the streamflow names that its .pyx and .pxd files import."""
    graph = {}
    for path in [*directory.rglob("*.pyx"), *directory.rglob("*.pxd")]:
        if path.stem != "__init__":
            module = ".".join(path.relative_to(directory).with_suffix("").parts)
            names = parse_imports(module, path.read_text())
            graph.setdefault(module, set()).update(name for name in names if name.startswith("streamflow."))
    return graph


def is_within(name, package):
    return f"{name}.".startswith(f"{package}.")


def find_layer_index(name):
    return next((index for index, layer in enumerate(LAYERS) if is_within(name, layer)), None)


def find_layer_violations(graph):
    violations = []
    for module, names in sorted(graph.items()):
        module_layer = find_layer_index(module)
        if module_layer is None:
            violations.append(f"{module} is in no layer")
            continue
        for name in sorted(names):
            imported_layer = find_layer_index(name)
            if imported_layer is None or imported_layer < module_layer:
                violations.append(f"{module} imports {name}")
    return violations


def find_cycle(graph):
    dependencies = {
        module: {
            other for other in graph if other != module and any(is_within(name, other) for name in names)
        }
        for module, names in graph.items()
    }
    try:
        TopologicalSorter(dependencies).prepare()
    except CycleError as error:
        return set(error.args[1])
    return None


def build_sample_graph(directory, sources):
    for relative_path, text in sources.items():
        path = directory / "streamflow/_core" / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return build_import_graph(directory)


def test_modules_import_only_lower_layers():
    graph = build_import_graph(EXT_DIRECTORY)
    assert "streamflow._core.base.buffer.Buffer" in graph["streamflow._core.base.records"]
    assert find_layer_violations(graph) == []


def test_modules_have_no_import_cycle():
    assert find_cycle(build_import_graph(EXT_DIRECTORY)) is None


@pytest.mark.parametrize(
    "statement",
    [
        "from streamflow._core.vm.runs cimport Run",
        "from streamflow._core.vm.runs cimport (\n    Run,\n)",
        "from streamflow._core cimport vm",
        "cimport streamflow._core.vm.runs as runs",
        "from ..vm.runs cimport Run",
        "def load():\n    from streamflow.runtime import worker",
    ],
)
def test_upward_import_is_reported(tmp_path, statement):
    graph = build_sample_graph(tmp_path, {"state/timers.pyx": statement})
    [violation] = find_layer_violations(graph)
    assert violation.startswith("streamflow._core.state.timers imports streamflow.")


def test_module_outside_all_layers_is_reported(tmp_path):
    graph = build_sample_graph(tmp_path, {"stray.pyx": ""})
    assert find_layer_violations(graph) == ["streamflow._core.stray is in no layer"]


def test_cycle_within_a_layer_is_reported(tmp_path):
    sources = {
        "vm/first.pxd": "from streamflow._core.vm.second cimport Second",
        "vm/second.pyx": "from streamflow._core.vm.first import First",
    }
    graph = build_sample_graph(tmp_path, sources)
    assert find_cycle(graph) == {"streamflow._core.vm.first", "streamflow._core.vm.second"}
