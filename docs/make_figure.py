"""Draws the manual's figures: python docs/make_figure.py docs"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine

from separatrix import SVC, LinearSVC, plot


def draw(model, X, y, name):
    figure = plot.margin(model.fit(X, y), X, y).figure
    figure.set_size_inches(7.5, 4)
    figure.savefig(Path(sys.argv[1]) / name, dpi=110, bbox_inches="tight")


rng = np.random.default_rng(11)
y = np.repeat(["one class", "the other"], 30)
X = rng.normal(size=(60, 2)) * [1.3, 0.7] + np.repeat([[0, 0], [4, 2.6]], 30, axis=0)
draw(SVC(C=np.inf, kernel="linear"), pd.DataFrame(X, columns=["x₁", "x₂"]), y, "margin.png")

X, y = load_wine(return_X_y=True)
draw(LinearSVC(C=np.inf, multi_class="crammer_singer"), X / X.std(axis=0), y, "three-margins.png")
