"""Runs the gallery's scripts, and looks in their output for what their text says."""

import runpy

import pytest
from matplotlib import pyplot
from support import ROOT

SHOWN = {
    "softmax_separates": "lam = 0.01  loss =    0.383  training errors = 0",
    "maximum_margin": "[[ 1.2571 -0.6857]] [[ 1.2571 -0.6857]]",
    "text_classifier": "True ['asyncio']",
    "linear_probe": "which digit, pixels   0.97  optimal",
    "scorecard": "Test AUC 0.7",
    "paper": "chi-squared = 14.23 on 1 df",
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_runs_and_draws(script, capsys, monkeypatch):
    figures = []
    monkeypatch.setattr(pyplot, "show", lambda: figures.append(pyplot.gcf()))
    runpy.run_path(str(script))
    assert SHOWN[script.stem.split("_", 2)[2]] in capsys.readouterr().out
    assert figures
    assert all(figure.axes for figure in figures)
    pyplot.close("all")
