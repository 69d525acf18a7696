"""
A linear probe
==============

A probe is a linear classifier on a network's activations. It measures what each layer still
encodes. If a probe has not converged, differences between layers may only be differences in
conditioning. A certified optimum rules that out.

Here a small network learns whether a handwritten digit is even. Does it keep the digit itself?
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from separatrix import LogisticRegressionCV

X, digit = load_digits(return_X_y=True)
train, test = train_test_split(np.arange(len(X)), test_size=0.4, random_state=0, stratify=digit)
network = MLPClassifier((32, 16, 8, 4), learning_rate_init=0.01, alpha=0.1, random_state=0)
network.fit(X[train] / 16, digit[train] % 2)

layers = {"pixels": (activations := X / 16)}
for depth, (weights, bias) in enumerate(
    zip(network.coefs_[:-1], network.intercepts_, strict=False)
):
    activations = np.maximum(activations @ weights + bias, 0)
    layers[f"layer {depth + 1}"] = activations

# %%
# Fit a probe for each layer and each target, with C chosen by cross-validation.

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
for target, y in {"even or odd": digit % 2, "which digit": digit}.items():
    accuracies = []
    for name, features in layers.items():
        probe = LogisticRegressionCV([0.1, 1, 10], cv=3).fit(features[train], y[train])
        accuracies.append(probe.score(features[test], y[test]))
        print(f"{target}, {name:<8} {accuracies[-1]:.2f}  {probe.certificate_.status}")
    ax.plot(list(layers), accuracies, "o-", label=target)
ax.set(ylabel="test accuracy of the probe", ylim=(0, 1.03))
ax.legend()
plt.show()
