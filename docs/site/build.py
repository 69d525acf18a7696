"""Builds the site: python docs/site/build.py build/docs

The pages are the repository's own Markdown, unchanged, so that they also read well there. This
copies them into one folder, adds the navigation and the API reference, and runs Sphinx.
"""

import inspect
import re
import shutil
import sys
from pathlib import Path
from pkgutil import resolve_name

from sphinx.cmd.build import build_main

import separatrix

ROOT = Path(__file__).resolve().parents[2]
# What the public functions return. Users never import these, so `__all__` does not list them.
RESULTS = [
    "separatrix.certificate.Certificate",
    "separatrix.certificate.Verdict",
    "separatrix.enclosure.Enclosure",
    "separatrix.estimators.formula.LogitResult",
    "separatrix.estimators.held_out.LeaveOneOut",
    "separatrix.estimators.path.LogisticPath",
    "separatrix.fit.separability.Separability",
]
INTERNAL = {"divergence", "explain", "findings", "leave_out", "set_output"}


def members(kind):
    """Its methods and documented properties, less those that only other libraries call."""
    names = []
    for name in dir(kind):
        value = inspect.getattr_static(kind, name)
        is_member = hasattr(value, "__get__") and value.__doc__ and not issubclass(kind, Exception)
        is_hook = name.startswith(("_", "onnx_")) or name.endswith(("_", "_request", "_routing"))
        if is_member and not is_hook and name not in INTERNAL:
            names.append(name)
    return names


def entry(name):
    subject, (module, _, short) = resolve_name(name), name.rpartition(".")
    title = f"plot.{short}" if module.endswith(".plot") else short
    page = f"{title}\n{'=' * len(title)}\n\n.. currentmodule:: {module}\n\n"
    if not inspect.isclass(subject):
        return f"{page}.. autofunction:: {short}\n"
    page += f".. autoclass:: {short}{'()' * (name in RESULTS)}\n"
    if names := members(subject):
        page += f"   :members: {', '.join(names)}\n"
    return page


def reference_groups():
    groups = {"Estimators": [], "Functions": [], "Results": RESULTS, "Errors and interfaces": []}
    for name in sorted(separatrix.__all__, key=str.lower):
        subject = getattr(separatrix, name)
        kind = "Estimators" if hasattr(subject, "fit") else "Errors and interfaces"
        groups[kind if inspect.isclass(subject) else "Functions"].append(f"separatrix.{name}")
    return groups | {"Figures": [f"separatrix.plot.{name}" for name in separatrix.plot.__all__]}


def write_reference(folder):
    folder.mkdir()
    index = "API reference\n=============\n"
    for title, names in reference_groups().items():
        index += f"\n{title}\n{'-' * len(title)}\n\n.. autosummary::\n   :signatures: none\n\n"
        index += "".join(f"   ~{name}\n" for name in names)
        index += "\n.. toctree::\n   :hidden:\n\n" + "".join(f"   {name}\n" for name in names)
        for name in names:
            (folder / f"{name}.rst").write_text(entry(name), "utf-8")
    (folder / "index.rst").write_text(index, "utf-8")


def front_page():
    """The README, with the pages in the order of its table."""
    readme = (ROOT / "README.md").read_text("utf-8")
    listed = re.findall(r"^\| \[.*?\]\((\S+\.md)\)", readme, re.MULTILINE)
    pages = dict.fromkeys([*listed, *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md")))])
    trees = {"": ["gallery/index", "reference/index"], ":caption: Manual\n": pages}
    return readme.replace("](examples)", "](gallery/index.rst)") + "".join(
        f"\n```{{toctree}}\n:hidden:\n{option}\n" + "\n".join(entries) + "\n```\n"
        for option, entries in trees.items()
    )


def build(output):
    source = output / "source"
    shutil.rmtree(source, ignore_errors=True)
    code = shutil.ignore_patterns("build.py", "__pycache__")
    shutil.copytree(ROOT / "docs" / "site", source, ignore=code)
    shutil.copytree(ROOT / "docs", source / "docs", ignore=shutil.ignore_patterns("site", "*.py"))
    shutil.copytree(ROOT / "examples", source / "examples")
    shutil.copy(ROOT / "CHANGELOG.md", source)
    (source / "index.md").write_text(front_page(), "utf-8")
    write_reference(source / "reference")
    options = ["--quiet", "--fail-on-warning", "--fresh-env", "--doctree-dir", output / "doctrees"]
    return build_main([*map(str, options), str(source), str(output / "html")])


if __name__ == "__main__":
    sys.exit(build(Path(sys.argv[1])))
