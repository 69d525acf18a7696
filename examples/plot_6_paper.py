"""
Results for a paper
===================

Go from a formula to odds ratios, a test, marginal effects, figures and a table. The data are 944
respondents to the 1996 American National Election Study, as shipped with statsmodels.
"""

import matplotlib.pyplot as plt
import pandas as pd
from statsmodels.datasets import anes96

from separatrix import logit, plot

survey = anes96.load_pandas().data
voters = pd.DataFrame(
    {
        "dole": survey.vote.astype(int),  # Expects to vote for Dole, not Clinton.
        "conservatism": survey.selfLR,  # Self-placement, from 1 to 7.
        "decades": survey.age / 10,
        "college": survey.educ.ge(5).map({False: "no", True: "yes"}),
    }
)
fit = logit("dole ~ conservatism * college + decades", voters)
print(fit.table[["term", "odds_ratio", "odds_lower", "odds_upper", "p"]].round(3))

# %%
# Those intervals are from the profile likelihood. Test the interaction against the model without
# it, and express the effects as changes in probability.

test = fit.compare(logit("dole ~ conservatism + college + decades", voters))
print(f"chi-squared = {test.statistic:.2f} on {test.df} df, p = {test.p:.2g}")
print(fit.marginal_effects()[["term", "effect", "lower", "upper"]].round(3))

# %%
# Draw the predicted probability, with a curve for each level of the interacting column.

plot.effect(fit, "conservatism")
plt.show()

# %%
# ``to_latex`` and ``to_html`` write the same table.

print(fit.to_markdown(labels={"decades": "Age, in decades", "college": "College degree"}))
