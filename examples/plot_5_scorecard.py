"""
A credit scorecard
==================

A scorecard gives points for each column, and adds them up. This one is fitted to simulated loans,
with text, missing values and a U-shaped effect of age.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from separatrix import AdditiveClassifier, plot, save

rng, n = np.random.default_rng(0), 6000
loans = pd.DataFrame(
    {
        "age": rng.integers(18, 80, n),
        "debt ratio": rng.beta(2, 5, n).round(2),
        "home": rng.choice(["own", "rent", "with parents"], n),
    }
)
risk = ((loans.age - 50) / 25) ** 2 + 4 * loans["debt ratio"] + 0.7 * (loans.home == "rent")
defaulted = risk + rng.logistic(size=n) > 3.8
loans.loc[rng.random(n) < 0.05, "debt ratio"] = np.nan

# %%
# ``steps=True`` makes each curve a few flat steps. ``monotone`` ensures that more debt never
# lowers the risk.

model = AdditiveClassifier(steps=True, monotone={"debt ratio": 1})
model.fit(loans[:4000], defaulted[:4000])
auc = roc_auc_score(defaulted[4000:], model.decision_function(loans[4000:]))
print(f"Test AUC {auc:.2f}; {model.certificate_.status}")
plot.effects(model)
plt.show()

# %%
# The command line exports the card. A total of 600 points means odds of 50 to 1 against default,
# and every 20 more double them.

with tempfile.TemporaryDirectory() as folder:
    save(model, Path(folder, "card.sx"))
    command = ["separatrix", "export", "card.sx", "--to", "scorecard", "-o", "card.csv"]
    subprocess.run([sys.executable, "-m", *command], cwd=folder, check=True, capture_output=True)
    print(pd.read_csv(Path(folder, "card.csv")).to_string(index=False))
