"""The standard grid of RBF SVMs, against a grid search over scikit-learn's SVC."""

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVC

import separatrix as sx
from benchmarks.timing import ratio, timed

CS, GAMMAS = 2.0 ** np.arange(-5, 16, 2), 2.0 ** np.arange(-15, 4, 2)
SETS = ("splice", "svmguide1", "svmguide3", "wine")


def grid(sources):
    yield ["data", "ours, s", "GridSearchCV, s", "ratio", "equal fold scores", "worst gap"]
    peer = GridSearchCV(SVC(), {"C": CS, "gamma": GAMMAS}, n_jobs=-1)
    peer.fit(*sources.load("iris"))  # This starts its workers.
    for name in SETS:
        X, y = sources.load(name)
        X = minmax_scale(X.toarray() if hasattr(X, "toarray") else X, (-1, 1))
        ours, model = timed(lambda X=X, y=y: sx.SVCCV(CS, GAMMAS).fit(X, y), 3)
        theirs = timed(lambda X=X, y=y: peer.fit(X, y), 1)[0]
        folds = [peer.cv_results_[f"split{fold}_test_score"] for fold in range(5)]
        is_equal = np.isclose(model.scores_, np.reshape(folds, (5, len(CS), -1)).swapaxes(1, 2))
        agreement = f"{is_equal.sum()} of {is_equal.size}", f"{model.path_gap_:.0e}"
        yield [name, f"{ours:.3g}", f"{theirs:.3g}", ratio(theirs / ours), *agreement]
