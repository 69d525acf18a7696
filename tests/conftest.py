import json
import signal
import sys
import warnings
from dataclasses import dataclass

import matplotlib
import numpy as np
import pytest
from hypothesis import settings

from separatrix.cli.main import run

matplotlib.use("agg")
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
