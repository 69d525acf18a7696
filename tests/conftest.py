import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import settings

from separatrix.cli.main import run

matplotlib.use("agg")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["separatrix", *map(str, arguments)])
        handler = signal.getsignal(signal.SIGINT)
        with warnings.catch_warnings(), pytest.raises(SystemExit) as ending:
            run()
        signal.signal(signal.SIGINT, handler)
        outcome = Outcome(ending.value.code or 0, *capsys.readouterr())
        assert status in (None, outcome.status), outcome
        return outcome

    return call


@pytest.fixture(scope="session")
def pg_ctl():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    return found[-1] if found else shutil.which("pg_ctl")


@pytest.fixture(scope="session")
def postgres(pg_ctl):
    """A server of our own, on a socket in a fresh folder."""
    if pg_ctl is None:
        pytest.skip("PostgreSQL is not installed")
    programs, user = Path(pg_ctl).parent, "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def run(program, *arguments, text=None):
            command = [programs / program, *arguments]
            done = subprocess.run(
                command, input=text, user=user, cwd=folder, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        run("initdb", "-D", "db", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-D", "db", "-l", "log", "-o", f"-k {folder} -h ''", "-w", "start")
        yield lambda text: run(
            "psql", "-h", folder, "-q", "--csv", "-v", "ON_ERROR_STOP=1", "postgres", text=text
        )
        run("pg_ctl", "-D", "db", "-m", "immediate", "stop")
