"""The benchmark's data sets. docs/benchmarks.md says where each one is published."""

import gzip
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import (
    load_breast_cancer,
    load_digits,
    load_iris,
    load_svmlight_file,
    load_wine,
    make_classification,
)
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import StandardScaler


def genes(n=500, d=20_000):
    """Each column is correlated 0.6 with the one before, and twenty of them count."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    for j in range(1, d):
        X[:, j] = 0.6 * X[:, j - 1] + 0.8 * X[:, j]
    scores = X[:, :: d // 20] @ np.resize([1, -1], 20)
    return X, (scores + rng.logistic(size=n) > 0).astype(int)


def unscaled(n, d, k):
    """Correlated columns, whose spreads and centres range over four powers of ten."""
    X, y = make_classification(
        n, d, n_informative=d // 3, n_redundant=d // 3, n_classes=k, random_state=0
    )
    rng = np.random.default_rng(0)
    return (X + rng.normal(size=(n, d)) + 10 * rng.normal(size=d)) * 10 ** rng.uniform(-2, 2, d), y


def dense(n, d, k):
    """Normal float32 columns, with labels drawn from a softmax model."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d), np.float32)
    return X, (X @ rng.standard_normal((d, k), np.float32) / 10 + rng.gumbel(size=(n, k))).argmax(1)


def generated(n, d, k, is_sparse=False):
    """Sparse rows are like words in text. Dense ones are scikit-learn's test problem."""
    if is_sparse:
        rng, y = np.random.default_rng(0), np.arange(n) % k
        words = np.minimum(rng.zipf(1.2, (n, 60)), d) - 1
        words[:, :6] = (words[:, :6] + 37 * y[:, None]) % d
        X = sparse.csr_array(
            (
                np.full(60 * n, 0.1),
                words.ravel().astype(np.int32),
                np.arange(n + 1, dtype=np.int32) * 60,
            ),
            (n, d),
        )
        X.sum_duplicates()
        return X, y
    informative = min(max(d // 3, int(np.log2(k)) + 3), d)
    options = {"n_redundant": 0, "n_classes": k, "n_clusters_per_class": 1, "random_state": 0}
    return make_classification(n, d, n_informative=informative, **options)


@dataclass(frozen=True)
class Sources:
    data: Path
    scratch: Path
    fashion_folder: Path = Path("/usr/share/datasets/fashion-mnist")
    wordnet_folder: Path = Path("/usr/share/wordnet")

    def fashion(self, part="train"):
        def read(name, header):
            raw = gzip.decompress((self.fashion_folder / f"{part}-{name}-ubyte.gz").read_bytes())
            return np.frombuffer(raw, np.uint8, offset=header)

        return read("images-idx3", 16).reshape(-1, 784) / 255, read("labels-idx1", 8).astype(int)

    def garments(self, first, second):
        X, y = self.fashion()
        rows = (y == first) | (y == second)
        return X[rows], y[rows]

    def glosses(self):
        texts, labels = [], []
        for part in ("noun", "verb", "adj", "adv"):
            for line in (self.wordnet_folder / f"data.{part}").read_text().splitlines():
                if not line.startswith(" "):
                    labels.append(int(line.split()[1]))
                    texts.append(line.partition("|")[2])
        return TfidfVectorizer(min_df=2).fit_transform(texts), np.array(labels)

    def embeddings(self):
        archive = np.load(self.data / "embeddings" / "wordnet_minilm.npz")
        return archive["X"].astype(float), archive["y"].astype(int)

    def table(self, name, label):
        frame = pd.read_csv(self.data / "tables" / name)
        y = np.unique(frame.pop(label), return_inverse=True)[1]
        return np.ascontiguousarray(frame.to_numpy(float)), y

    def svmlight(self, name):
        X, y = load_svmlight_file(str(self.data / "libsvm" / f"{name}.gz"))
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return X, y.astype(int)

    def load(self, name):
        """Kept in the scratch folder, because each contestant runs in a process of its own."""
        path = self.scratch / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(self._read(name)))
        return pickle.loads(path.read_bytes())

    def _read(self, name):
        if name.endswith("-nouns"):
            X, y = self.load(name.removesuffix("-nouns"))
            return X, ((y >= 3) & (y <= 28)).astype(int)
        if name.startswith("scaled "):
            X, y = self.load(name.removeprefix("scaled "))
            return StandardScaler().fit_transform(X.toarray() if hasattr(X, "toarray") else X), y
        kind, *sizes = name.split()
        makers = {"unscaled": unscaled, "dense": dense, "generated": generated, "genes": genes}
        if kind in makers and sizes:
            return makers[kind](*map(int, sizes))
        if name.endswith("-tfidf"):
            X, y = self.load(name.removesuffix("-tfidf"))
            return TfidfTransformer().fit_transform(X), y
        named = {
            "iris": lambda: load_iris(return_X_y=True),
            "wine": lambda: load_wine(return_X_y=True),
            "million": lambda: make_classification(1_000_000, 20, random_state=0),
            "genes": genes,
            "fashion": self.fashion,
            "fashion-test": lambda: self.fashion("t10k"),
            "shirts": lambda: self.garments(0, 6),
            "trousers": lambda: self.garments(1, 2),
            "tfidf": self.glosses,
            "embeddings": self.embeddings,
            "letter": lambda: self.table("letter.csv.gz", "lettr"),
            "shuttle": lambda: self.table("shuttle.csv.gz", "Class"),
            "sonar": lambda: self.table("sonar.csv", "Class"),
            "breast-cancer": lambda: load_breast_cancer(return_X_y=True),
            "digits": lambda: load_digits(return_X_y=True),
            "spam": lambda: self.table("spam.csv.gz", "type"),
        }
        return named[name]() if name in named else self.svmlight(name)
