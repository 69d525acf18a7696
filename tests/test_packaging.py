"""The source archive holds all that a build needs. `make wheel` builds from it."""

import shutil
import subprocess
import sys
import tarfile
from importlib.resources import files
from pathlib import Path

from support import ROOT

BUILT = ("__pycache__", "*.so", "*.pyd", "*.egg-info")


def test_the_source_archive_has_every_source_and_nothing_built(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "mutants", *BUILT))
    expected = {path.relative_to(source) for path in (source / "src").rglob("*") if path.is_file()}
    (source / "src/separatrix/native/team.abi3.so").touch()
    subprocess.run([sys.executable, "-m", "build", "--sdist", "-o", tmp_path, source], check=True)
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as archive:
        held = {Path(*Path(each.name).parts[1:]) for each in archive if each.isfile()}
    assert {path for path in held if path.is_relative_to("src/separatrix")} == expected


def test_the_installed_package_has_its_types_and_templates():
    source = ROOT / "src" / "separatrix"
    others = [path for path in source.rglob("*") if path.suffix in (".typed", ".pyi", ".html")]
    assert others
    for path in others:
        assert files("separatrix").joinpath(*path.relative_to(source).parts).is_file()
