"""The native file."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from support import FIXTURES, PLANTS, blobs

import separatrix as sx
from separatrix.formats import native

X, y = blobs(60)
labels = np.array(["b", "é", "a"], dtype=object)[y]


@pytest.mark.parametrize(
    "rows", [pd.DataFrame(X, columns=list("abcd")), csr_array(X)], ids=["frame", "sparse"]
)
@pytest.mark.parametrize(
    "model",
    [
        sx.LogisticRegression(class_weight={"a": 2}),
        sx.LogisticRegression(C=np.inf),
        sx.LogisticRegressionCV([0.1, 1], 3),
        sx.SoftmaxRegression(norm="group"),
        sx.SVC(kernel="linear"),
        sx.SVC(decision_function_shape="ovo"),
        sx.LinearSVC(),
        sx.LinearDiscriminantAnalysis(shrinkage="auto"),
    ],
    ids=repr,
)
def test_round_trip(model, rows, tmp_path):
    sx.save(model.fit(rows, labels), tmp_path / "m")
    loaded = sx.load(tmp_path / "m")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    assert {a for a in vars(loaded) if a.endswith("_")} == {
        a for a in vars(model) if a.endswith("_")
    }
    np.testing.assert_array_equal(loaded.decision_function(rows), model.decision_function(rows))
    assert loaded.predict(rows).tolist() == model.predict(rows).tolist()
    assert sx.verify(loaded, rows, labels).ok


@pytest.mark.parametrize("spread", [0.1, 3])
def test_a_proof_round_trips(spread, tmp_path):
    X, y = blobs(60, k=2, spread=spread)
    result = sx.separability(X, y)
    sx.save(result, tmp_path / "p")
    assert str(sx.load(tmp_path / "p")) == str(result)
    assert sx.verify(sx.load(tmp_path / "p"), X, y).ok


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format-*/*.sx")), ids=lambda p: f"{p.parent.name}/{p.name}"
)
def test_files_of_every_format_version_open(cli, path):
    training = FIXTURES / "two-kinds.csv" if path.stem == "threshold" else PLANTS
    assert cli("verify", path, training, "--exact", "--json").json["ok"]
    assert sx.load(path) is not None
    if path.stem != "proof":
        assert cli("predict", path, PLANTS).out == path.with_suffix(".csv").read_text()


def test_the_current_version_has_fixtures():
    assert list(FIXTURES.glob(f"format-{native.VERSION}/*.sx"))


@pytest.fixture
def saved(tmp_path):
    sx.save(sx.SVC().fit(X, y), tmp_path / "m")
    return tmp_path / "m"


def test_damage_never_changes_a_prediction(saved, rng):
    raw, expected, refusals = saved.read_bytes(), sx.load(saved).decision_function(X), 0
    for place in rng.integers(len(raw), size=400):
        flipped = raw[:place] + bytes([raw[place] ^ 1 << rng.integers(8)]) + raw[place + 1 :]
        for damaged in (raw[:place], flipped):
            saved.write_bytes(damaged)
            try:
                np.testing.assert_array_equal(sx.load(saved).decision_function(X), expected)
            except ValueError as error:
                assert "damaged" in str(error)
                refusals += 1
    assert refusals > 700


def rewritten(path, change, sign):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(archive.read(name)) for name in archive.namelist()}
    checksum = members.pop(native.CHECKSUM)
    members[native.CHECKSUM] = native._digest(members) if sign else checksum
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, raw in members.items():
            archive.writestr(name, raw)
    path.write_bytes(buffer.getvalue())
    return path


@pytest.mark.parametrize(
    ("old", "new", "sign", "message"),
    [
        (b'"rbf"', b'"poly"', False, "checksum"),
        (b'"n_features": 4', b'"n_features": 99999999999', True, "sizes"),
        (b"(3,), }" + b" " * 10, b"(99999999999,), }", True, "damaged"),
        (b'"version": %d' % native.VERSION, b'"version": 99', True, "newer separatrix"),
        (b'"SVC"', b'"load"', True, "unknown estimator"),
        (b'"rule": "', b'"rule": "no-', True, "unknown rule"),
        (b'"record": "Kernel"', b'"record": "Popen"', True, "damaged"),
    ],
)
def test_an_altered_file_is_refused(saved, old, new, sign, message):
    with pytest.raises(ValueError, match=message):
        sx.load(rewritten(saved, lambda raw: raw.replace(old, new), sign))
