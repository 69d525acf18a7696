"""Draws the README's figure: python docs/make_figure.py docs/margin.png"""

import sys

import numpy as np
import pandas as pd

from separatrix import SVC, plot

rng = np.random.default_rng(11)
y = np.repeat(["one class", "the other"], 30)
X = rng.normal(size=(60, 2)) * [1.3, 0.7] + np.repeat([[0, 0], [4, 2.6]], 30, axis=0)
X = pd.DataFrame(X, columns=["x₁", "x₂"])

figure = plot.margin(SVC(C=np.inf, kernel="linear").fit(X, y), X, y).figure
figure.set_size_inches(7.5, 4)
figure.savefig(sys.argv[1], dpi=110, bbox_inches="tight")
