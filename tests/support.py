"""Data and comparisons that several test files use."""

import io
import json
import sqlite3
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from separatrix import read_data
from separatrix.families.table import spec_of
from separatrix.workflow.again import solved_again

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
FIXTURES = ROOT / "tests" / "fixtures"
PLANTS = FIXTURES / "plants.csv"
PUBLIC = ROOT.parent / "shared" / "data"


def public(name):
    if not (PUBLIC / name).exists():
        pytest.skip(f"the public data set {name} is not in ../shared/data")
    return PUBLIC / name


def public_xy(name, label=None, **options):
    data = read_data(public(name), label, **options)
    return data.X, data.y


def published(data, setup):
    records = json.loads(public("published.json").read_text())
    return next(r["figure"] for r in records if data in r["data"] and setup in r["setup"])


@cache
def in_r(name):
    lines = (FIXTURES / "inference" / "expected.csv").read_text().splitlines()
    return next(
        np.array(rest, float) for key, *rest in (x.split(",") for x in lines) if key == name
    )


def case_names(*prefixes):
    return sorted(path.name for path in CASES.iterdir() if path.name.startswith(prefixes))


def load_case(name):
    spec = json.loads((CASES / name / "expected.json").read_text())
    frame = pd.read_csv(CASES / name / "data.csv", keep_default_na=False)
    y = frame.pop("label").to_numpy()
    weights = frame.pop("weight").to_numpy() if "weight" in frame else None
    params = {key: np.inf if value == "inf" else value for key, value in spec["params"].items()}
    return frame, y, weights, params, spec["expect"], spec["rtol"]


def assert_close(actual, expected, rtol):
    """Relative to the largest entry, and absolute where the answer is zero."""
    expected = np.asarray(expected, dtype=float)
    actual = np.reshape(actual.toarray() if hasattr(actual, "toarray") else actual, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=rtol * (abs(expected).max() or 1))


def blobs(n=120, d=4, k=3, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % k
    return rng.normal(size=(k, d))[y] + spread * rng.normal(size=(n, d)), y


def rows(seed, k, n=48, d=4):
    """Odd seeds give uneven weights, and some of them are zero."""
    X, y = blobs(n, d, k, 2.5, seed)
    rng = np.random.default_rng(seed)
    weights = np.append(np.ones(2 * k), rng.choice([0, 0.5, 1, 1, 3], n - 2 * k))
    return X + rng.choice([0, 3]), y, weights if seed % 2 else np.ones(n)


def write_csv(path, X, y, **extra):
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])])
    frame.assign(**extra, label=y).to_csv(path, index=False)
    return path


def chunks_of(X, y, weights=None):
    """In two pieces, so that sums and row numbers must carry over."""
    weights, h = np.ones(len(y)) if weights is None else weights, len(y) // 2
    return lambda: [(X[:h], y[:h], weights[:h]), (X[h:], y[h:], weights[h:])]


def _postgres_type(dtype):
    if dtype.kind == "M":
        return "timestamptz" if getattr(dtype, "tz", None) else "timestamp"
    return {"b": "boolean", "i": "bigint", "f": "float8"}.get(dtype.kind, "text")


def queried(dialect, query, frame, request, table="data"):
    """What a real engine answers, with the frame as this table."""
    if dialect == "sqlite":
        with sqlite3.connect(":memory:") as connection:
            frame.to_sql(table, connection)
            return pd.read_sql(query, connection)
    if dialect == "duckdb":
        import duckdb

        return duckdb.connect().register(table, frame).sql(query).df()
    columns = ", ".join(
        '"' + name.replace('"', '""') + f'" {_postgres_type(frame[name].dtype)}' for name in frame
    )
    loading = (
        f"SET TIME ZONE 'America/Caracas';\nCREATE TEMP TABLE {table} ({columns});\n"
        f"COPY {table} FROM STDIN CSV;\n{frame.to_csv(index=False, header=False)}\\.\n"
    )
    answer = request.getfixturevalue("postgres")(loading + query)
    return pd.read_csv(io.StringIO(answer), skip_blank_lines=False)


def with_dual_point(estimator, X, y, weights=None):
    """Its model, with what it does not keep for each row, as `verify` finds that again."""
    model = estimator._model()
    solved = partial(solved_again, model, chunks_of(X, y, weights), model.certificate.tol)
    return spec_of(model).with_rows(model, solved) or model
