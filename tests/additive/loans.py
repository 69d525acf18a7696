"""A table whose true log-odds are known."""

import numpy as np
import pandas as pd


def drawn(scores, rng):
    return (scores + rng.logistic(size=len(scores)) > 0).astype(int)


def loans(n=3000, seed=0):
    """Risk is U-shaped in age, falls with income, and is high where income is blank."""
    rng = np.random.default_rng(seed)
    age, income = rng.integers(18, 80, n), rng.lognormal(10.5, 0.5, n).round()
    home, is_blank = rng.choice(["own", "rent", "=other"], n), rng.random(n) < 0.15
    scores = ((age - 49) / 18) ** 2 + 0.8 * (home == "rent") - 2.2
    scores += np.where(is_blank, 1.5, -1.2 * (np.log(income) - 10.5))
    frame = pd.DataFrame({"age": age, "income": np.where(is_blank, np.nan, income), "home": home})
    return frame.assign(noise=rng.normal(size=n).round(3)), drawn(scores, rng)


def loans_csv(path="loans.csv", n=2000, seed=0, **more):
    X, y = loans(n, seed)
    frame = X.assign(**more, bad=y)
    frame.to_csv(path, index=False)
    return frame
