"""
A small penalty finds a separator
=================================

If the classes are linearly separable, softmax regression with a small enough penalty separates
them. A total log-loss below log 2 proves it: the probabilities of the true classes then have a
product above 1/2, so each of them is above 1/2.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from separatrix import SoftmaxRegression, plot, separability, verify

X, y = load_wine(return_X_y=True)
X = scale(X)
print(separability(X, y).kind)

# %%
# The three kinds of wine are separable. Lower the penalty λ, and watch the loss pass log 2 = 0.693.

for lam in (100, 10, 1, 0.1, 0.01):
    model = SoftmaxRegression(lam).fit(X, y)
    errors = np.count_nonzero(model.predict(X) != y)
    print(f"lam = {lam:<5} loss = {model.loss_:8.3f}  training errors = {errors}")

# %%
# ``lam="auto"`` does that search. Below ``lam_bound_``, every minimiser separates the classes.

model = SoftmaxRegression(lam="auto").fit(X, y)
print(f"lam = {model.lam_}, loss = {model.loss_:.3f}, bound = {model.lam_bound_:.2g}")
print(verify(model, X, y, exact=True).reason)
plot.loss_path(model, X, y)
plt.show()
