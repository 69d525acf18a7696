"""The command as a whole process: what it imports, and how it meets faults."""

import os
import pty
import resource
import signal
import subprocess
import sys

import pytest
from support import PLANTS, ROOT, blobs, write_csv

import separatrix as sx
from separatrix.native import builds

COMMAND = [sys.executable, "-m", "separatrix"]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, limits=(), prelude="", **streams):
    def apply_limits():
        for kind, size in limits:
            resource.setrlimit(kind, (size, size))

    code = f"import sys; {prelude or 'pass'}; from separatrix.cli.main import run; run()"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, text=True, preexec_fn=apply_limits, **streams)
    assert "Traceback" not in result.stderr
    return result


def without(*modules):
    return f"sys.modules.update(dict.fromkeys({modules!r}))"


def test_small_tables_need_neither_scikit_learn_nor_scipy():
    for command in (
        ["--help"],
        ["fit", PLANTS, "-o", "m"],
        ["predict", "m", PLANTS],
        ["verify", "m", PLANTS],
    ):
        assert run(*command, prelude=without("sklearn", "scipy", "matplotlib")).returncode == 0


@pytest.mark.parametrize(
    ("module", "extra", "command"),
    [
        ("matplotlib", "plot", ["plot", "m", PLANTS, "-o", "f.png"]),
        ("jinja2", "plot", ["fit", PLANTS, "--report", "r.html"]),
        ("onnx", "onnx", ["export", "m", "--to", "onnx", "-o", "f"]),
        ("distributed", "dask", ["fit", ".", "--scheduler", "tcp://127.0.0.1:1"]),
    ],
)
def test_a_missing_extra_is_named(module, extra, command):
    sx.save(sx.LogisticRegression().fit(*blobs()), "m")
    result = run(*command, prelude=without(module))
    assert result.returncode == 1
    assert f"separatrix[{extra}]" in result.stderr


def test_progress_shows_and_ctrl_c_keeps_the_earlier_model(tmp_path):
    write_csv("d.csv", *blobs(6000, 20, 2, spread=9))
    (tmp_path / "m").write_text("earlier")
    screen, terminal = pty.openpty()
    flags = ["fit", "d.csv", "--model", "svm", "--kernel", "rbf", "-C", "cv", "-o", "m"]
    process = subprocess.Popen(
        [*COMMAND, *flags], stderr=terminal, env={**os.environ, "TERM": "xterm"}
    )
    os.close(terminal)
    shown = b""
    while b"relative gap" not in shown:
        shown += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT
    os.close(screen)
    assert sorted(os.listdir()) == ["d.csv", "m"]
    assert (tmp_path / "m").read_text() == "earlier"


def test_a_full_disk_keeps_the_earlier_model_and_prints_the_result(tmp_path):
    (tmp_path / "m").write_text("earlier")
    result = run("fit", PLANTS, "-o", "m", limits=[(resource.RLIMIT_FSIZE, 500)])
    assert (result.returncode, os.listdir()) == (1, ["m"])
    assert "Optimal" in result.stdout
    assert "m: File too large" in result.stderr
    assert (tmp_path / "m").read_text() == "earlier"


def test_a_closed_pipe_loses_no_model():
    reader, writer = os.pipe()
    os.close(reader)
    for command in (["fit", PLANTS, "-o", "m"], ["predict", "m", PLANTS]):
        assert run(*command, stdout=writer).stderr.count("Error") == 0
    os.close(writer)
    assert sx.load("m").certificate_.status == "optimal"


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("1 99999999999:1\n-1 1:1\n", ["fit", "f"]),
        ("".join(f"{c} 49999999:1\n{c} 1:1\n" for c in range(9)), ["fit", "f"]),
        (
            "solver_type L2R_LR\nnr_class 2\nlabel 0 1\nnr_feature 99999999999\nbias 1\nw\n1\n",
            ["predict", "f", PLANTS],
        ),
    ],
    ids=["index", "coefficients", "forged size"],
)
def test_limits_are_met_within_two_gigabytes(tmp_path, text, command):
    (tmp_path / "f").write_text(text)
    result = run(*command, limits=[(resource.RLIMIT_DATA, 2 << 30)])
    assert result.returncode == 1
    assert "limit" in result.stderr


def test_empty_columns_cost_nothing(tmp_path):
    (tmp_path / "f").write_text("1 1:1 20000000:1\n-1 2:1\n")
    for flags in ([], ["--model", "svm", "--kernel", "rbf"], ["--model", "softmax"]):
        result = run("fit", "f", *flags, limits=[(resource.RLIMIT_DATA, 2 << 30)])
        assert result.stdout.startswith("Optimal")


@pytest.mark.parametrize("build", builds()[:-1])
def test_the_narrower_builds(build):
    files = [ROOT / "tests" / name for name in ("data/test_blocks.py", "solvers/test_compiled.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    result = subprocess.run(
        command, env=os.environ | {"SEPARATRIX_VECTORS": build}, capture_output=True
    )
    assert result.returncode == 0, result.stdout.decode()
