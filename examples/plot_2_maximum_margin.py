"""
The maximum margin
==================

Of all the planes that separate two classes, the hard-margin SVM finds the one furthest from
both. Only the rows on the margin, the support vectors, determine it.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_iris

from separatrix import SVC, LogisticRegression, plot

iris = load_iris(as_frame=True)
X = iris.data[["petal length (cm)", "sepal width (cm)"]][:100]
y = iris.target_names[iris.target[:100]]

svm = SVC(C=np.inf, kernel="linear").fit(X, y)
print(f"The margin is {svm.margin_:.3f} cm wide.")
plot.margin(svm, X, y)
plt.show()

# %%
# Complementary slackness: a row has a positive multiplier only if its functional margin is 1.

print(pd.DataFrame(svm.kkt(X, y)).nsmallest(5, "functional_margin").round(3).to_string())

# %%
# So a fit to the support vectors alone gives the same plane.

alone = SVC(C=np.inf, kernel="linear").fit(X.iloc[svm.support_], y[svm.support_])
print(svm.coef_.round(4), alone.coef_.round(4))

# %%
# As its penalty vanishes, logistic regression turns towards the same direction.

w = svm.coef_[0] / np.linalg.norm(svm.coef_)
for C in (0.01, 1, 1e3, 1e9):
    v = LogisticRegression(C=C).fit(X, y).coef_[0]
    print(f"C = {C:<6g} angle = {np.degrees(np.arccos(w @ v / np.linalg.norm(v))):.2f} degrees")
