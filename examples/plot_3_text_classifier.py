"""
A text classifier
=================

Fit a lasso to TF-IDF features, read the words that it chose, and shrink it for serving. The
documents are docstrings from Python's standard library, labelled with their package.
"""

import ast
import pickle
import sysconfig
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from separatrix import LogisticRegression, verify

texts, labels = [], []
for package in ("asyncio", "email", "importlib", "logging"):
    for file in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                texts.append(ast.get_docstring(node))
                labels.append(package)
train, test, y_train, y_test = train_test_split(texts, labels, random_state=0, stratify=labels)

words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, stop_words="english")
lasso = LogisticRegression(C=30, l1_ratio=1)
pipeline = make_pipeline(words, lasso).fit(train, y_train)
print(f"{len(train)} documents, {lasso.n_features_in_} features")
print(f"Test accuracy {pipeline.score(test, y_test):.2f}; {lasso.certificate_.status}")

# %%
# These words and word pairs have the largest coefficients.

figure, panels = plt.subplots(1, 4, figsize=(9, 3.5), sharex=True, layout="constrained")
for ax, label, coef in zip(panels, lasso.classes_, lasso.coef_, strict=True):
    top = coef.argsort()[-10:]
    ax.barh(words.get_feature_names_out()[top], coef[top])
    ax.set(title=label, xlabel="coefficient")
plt.show()

# %%
# Most coefficients are zero, so ``sparsify`` shrinks the model. It can still be verified.

print(f"Dense pickle:  {len(pickle.dumps(lasso)):>7,} bytes")
print(f"Sparse pickle: {len(pickle.dumps(lasso.sparsify())):>7,} bytes")
print(verify(pipeline, train, y_train).ok, pipeline.predict(["Cancel the pending task."]))
