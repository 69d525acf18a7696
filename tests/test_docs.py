"""Runs every example in the README and the manual."""

import doctest
import re
import runpy
import shlex
import shutil
import sys

import pytest
from support import ROOT, public

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC_TABLES = ("endometrial.csv", "hsbdemo.csv", "saheart.csv")
HEAVY_PACKAGES = {"integrations.md": ("mlflow", "shap", "skops")}  # `make integrations` has them.
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def assert_commands_print(cli, transcript):
    for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, _, expected = step.partition("\n")
        fails = expected.startswith("Error")
        outcome = cli(*shlex.split(command)[1:], status=int(fails))
        shown = outcome.err if fails else outcome.out
        assert doctest.OutputChecker().check_output(expected, shown, FLAGS), shown


@pages
def test_examples(cli, page, tmp_path):
    names = {}
    for package in HEAVY_PACKAGES.get(page.name, ()):
        pytest.importorskip(package)
    for table in PUBLIC_TABLES:
        if table in page.read_text("utf-8"):
            shutil.copy(public(f"tables/{table}"), tmp_path)
    for language, text in blocks(page):
        if language == "pycon":
            example, lines = (
                doctest.DocTestParser().get_doctest(text, names, page.name, None, 0),
                [],
            )
            result = doctest.DocTestRunner(optionflags=FLAGS).run(
                example, out=lines.append, clear_globs=False
            )
            assert not result.failed, "".join(lines)
            names = example.globs
        elif language == "console":
            assert_commands_print(cli, text)
        else:  # These build environments; the tests below run what they run.
            assert all(line.startswith(("make ", "pip install")) for line in text.splitlines())


@pages
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_demo(cli, tmp_path):
    (tmp_path / ".venv-demo").mkdir()
    commands = re.findall(r"\.venv-demo/bin/separatrix (.*)", (ROOT / "Makefile").read_text())
    fitted, verified = (cli(*command.split()).out for command in commands)
    assert "31 support vectors" in fitted
    assert "proved" in verified


def test_the_scripts_draw_every_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path)])
    runpy.run_path(str(ROOT / "docs" / "make_figure.py"))
    chart = runpy.run_path(str(ROOT / "benchmarks" / "chart.py"))["chart"]
    chart().savefig(tmp_path / "benchmarks.png")
    for figure in (ROOT / "docs").glob("*.png"):
        assert (tmp_path / figure.name).read_bytes().startswith(b"\x89PNG")
