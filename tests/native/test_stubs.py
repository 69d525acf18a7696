"""The stubs that mypy reads agree with the compiled modules."""

import ast
import re
from importlib import import_module

import pytest
from support import ROOT

NATIVE = ROOT / "src" / "separatrix" / "native"


def in_stub(tree, prefix=""):
    """Each function's parameters, with a mark on those that have a default."""
    found = {}
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            found |= in_stub(node, f"{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            required = len(node.args.args) - len(node.args.defaults)
            names = [(each.arg, place >= required) for place, each in enumerate(node.args.args)]
            found[prefix + node.name] = names
    return found


def in_source(text):
    found, owner = {}, ""
    pattern = r"(?m)^cdef class (\w+)|^( *)def (\w+)\(([^)]*)\):"
    for name, indent, function, parameters in re.findall(pattern, text):
        owner = name or owner
        if function:
            plain = re.sub(r"\[.*?\]| not None", "", parameters).split(",") if parameters else []
            names = [(each.split("=")[0].split()[-1], "=" in each) for each in plain]
            found[f"{owner}.{function}" if indent else function] = names
    return found


@pytest.mark.parametrize("path", sorted(NATIVE.glob("*.pyx")), ids=lambda path: path.stem)
def test_a_stub_has_the_functions_and_results_of_its_module(path):
    stub, module = path.with_suffix(".pyi"), import_module(f"separatrix.native.{path.stem}")
    tree = ast.parse(stub.read_text() if stub.exists() else "")
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
    # A class without a stub serves only other compiled modules.
    compiled = {
        name: parameters
        for name, parameters in in_source(path.read_text()).items()
        if (name.split(".")[0] in classes if "." in name else not name.startswith("_"))
    }
    assert in_stub(tree) == compiled
    for name, node in classes.items():
        fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
        real = getattr(module, name)
        assert all(hasattr(real, field) for field in fields)
        assert list(getattr(real, "_fields", fields)) == fields
