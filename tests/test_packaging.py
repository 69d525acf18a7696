"""The source archive builds a wheel, and that runs outside the checkout."""

import shutil
import subprocess
import sys
import tarfile

from support import ROOT


def test_the_source_archive_installs_and_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("SEPARATRIX_CFLAGS", "-O0")  # Optimising takes most of a build.
    source, site = tmp_path / "source", tmp_path / "site"
    ignored = shutil.ignore_patterns(".*", "build", "mutants", "tests", "*.egg-info")
    shutil.copytree(ROOT, source, ignore=ignored)
    subprocess.run([sys.executable, "-m", "build", "--sdist", "-o", tmp_path, source], check=True)
    (archive,) = tmp_path.glob("*.tar.gz")
    with tarfile.open(archive) as members:
        assert not [name for name in members.getnames() if name.endswith((".c", ".so"))]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-cache-dir"]
    subprocess.run([*pip, "--target", site, archive], check=True)
    code = "import separatrix.native.smo as n, separatrix.cli.main as m; print(n.__file__); m.run()"
    command = [sys.executable, "-c", code, "fit", "example:iris", "--report", "r.html"]
    out = subprocess.run(command, cwd=site, capture_output=True, text=True, check=True).stdout
    assert out.startswith(str(site))
    assert (site / "separatrix" / "py.typed").exists()
