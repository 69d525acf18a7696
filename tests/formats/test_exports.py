"""LIBSVM, LIBLINEAR and ONNX."""

import gzip
import io
import shutil
import subprocess

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from support import PLANTS, assert_close, blobs, public, public_xy, write_csv

import separatrix as sx

MODELS = "formats/libsvm_models/"
FFSVM = [f"ffsvm_m_csvm_{kernel}_prob.libsvm" for kernel in ("linear", "poly", "rbf", "sigmoid")]


@pytest.mark.parametrize(
    ("model", "data", "record", "tolerance"),
    [
        ("bob_heart.svmmodel", "libsvm/heart_scale.gz", "bob_heart.out", 0.005),
        ("bob_iris.svmmodel", MODELS + "bob_iris.svmdata", "bob_iris.out", 1e-6),
        *((name, MODELS + "ffsvm_problem.in", f"{name}-predicted", 1e-6) for name in FFSVM),
    ],
)
def test_recorded_probabilities(cli, model, data, record, tolerance):
    ours = pd.read_csv(
        io.StringIO(cli("predict", public(MODELS + model), public(data), "--proba").out)
    )
    theirs = pd.read_csv(public(MODELS + record), sep=r"\s+")
    assert ours["prediction"].tolist() == theirs.pop("labels").tolist()
    assert (
        abs(ours[[f"p_{label}" for label in theirs]] - theirs.to_numpy()).max(axis=None)
        <= tolerance
    )


def test_recorded_labels():
    model, (X, _) = (
        sx.load(public(MODELS + "java_svmguide1.model.gz")),
        public_xy("libsvm/svmguide1.t.gz"),
    )
    record = gzip.decompress(public(MODELS + "java_svmguide1.predict.gz").read_bytes())
    assert model.predict(X).tolist() == list(map(float, record.split()))
    X, y = public_xy("libsvm/heart_scale.gz")
    assert (
        sx.load(public("formats/liblinear_models/heart_scale.model")).predict(X) == y
    ).sum() == 228
    assert (sx.load(public(MODELS + "bob_heart_no_probs.svmmodel")).predict(X) == y).sum() == 234
    intercepts = sx.load(public("formats/liblinear_models/three_class_bias2.model")).intercept_
    assert sorted(intercepts) == pytest.approx(
        [-3.08979444883496, -0.546185221735258, -0.517607618406239]
    )


@pytest.mark.parametrize(
    ("name", "task"),
    [
        (MODELS + "ffsvm_m_e_svr_rbf.libsvm", "regression"),
        ("formats/liblinear_models/splice_one_class.model", "one-class"),
    ],
)
def test_other_tasks_are_named(name, task):
    with pytest.raises(ValueError, match=task):
        sx.load(public(name))


def tool(name, *arguments):
    if shutil.which(name) is None:
        pytest.skip(f"{name} is not installed")
    subprocess.run([name, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("kind", "number"), [(sx.NuSVC, "1"), (sx.OneClassSVM, "2")])
def test_nu_models_go_to_libsvm_and_back(cli, data, kind, number, kernel):
    rows = sx.read_data(data)
    later = rows.X.toarray() + 0.3 if hasattr(rows.X, "toarray") else rows.X + 0.3
    dump_svmlight_file(later, rows.y, "later", zero_based=False)
    ours = kind(nu=0.81, kernel=kernel, gamma=0.25).fit(rows.X, rows.y)
    sx.save(ours, "m")
    cli("export", "m", "--to", "libsvm", "-o", "exported")
    flags = "-s", number, "-n", "0.81", "-t", "2" if kernel == "rbf" else "0", "-g", "0.25"
    tool("svm-train", *flags, "-e", "1e-8", data, "theirs")
    for name in ("exported", "theirs"):
        tool("svm-predict", "later", name, "out")
        voter = ours if name == "exported" else sx.load(name)  # Ties follow the file's order.
        assert data.with_name("out").read_text().split() == list(map(str, voter.predict(later)))
        assert type(sx.load(name)) is kind
        assert_close(sx.load(name).decision_function(later), ours.decision_function(later), 1e-4)
    cli("export", "m", "--to", "onnx", "--double", "-o", "m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    labels = session.run(None, {session.get_inputs()[0].name: later})[0]
    assert labels.tolist() == ours.predict(later).tolist()


def our_labels(cli, model, data="data"):
    return cli("predict", model, data).out.split()[1:]


@pytest.fixture(params=[(7, 3), (1, -1), (30, -2, 8, 5)], ids=str)
def data(request, tmp_path):
    X, y = blobs(k=len(request.param))
    dump_svmlight_file(X + 2, np.array(request.param)[y], str(tmp_path / "data"), zero_based=False)
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("flags", "to"),
    [
        *(
            (f"--model svm --kernel {name}", "libsvm")
            for name in ("linear", "rbf", "poly", "sigmoid")
        ),
        ("--model svm --standardize", "libsvm"),
        ("", "libsvm"),
        *(
            (flags, "liblinear")
            for flags in ("", "--model softmax", "--model lda", "--standardize")
        ),
    ],
)
def test_the_real_programs_read_our_exports(cli, data, flags, to):
    cli("fit", data, *flags.split(), "-o", "m")
    cli("export", "m", "--to", to, "-o", "exported")
    assert our_labels(cli, "exported") == our_labels(cli, "m")
    tool("svm-predict" if to == "libsvm" else "liblinear-predict", data, "exported", "out")
    assert data.with_name("out").read_text().split() == our_labels(cli, "m")


@pytest.mark.parametrize(
    "command",
    [
        "svm -t 0",
        "svm -t 1",
        "svm -s 1",
        "liblinear -s 0 -B 2",
        "liblinear -s 2",
        "liblinear -s 4 -B 1",
    ],
)
def test_we_read_the_real_programs_models(cli, data, command):
    program, *flags = command.split()
    tool(f"{program}-train", *flags, data, "theirs")
    tool(f"{program}-predict", data, "theirs", "out")
    assert our_labels(cli, "theirs") == data.with_name("out").read_text().split()


def test_an_export_says_what_it_cannot_keep(cli):
    cli("fit", PLANTS, "--model", "logistic", "-o", "m")
    notes = cli("export", "m", "--to", "liblinear", "-o", "out").err
    assert "other probabilities" in notes
    assert "0 = aster" in notes
    assert "Each column is an input" in cli("export", "m", "--to", "onnx", "-o", "out").err
    cli("fit", PLANTS, "--model", "svm", "-o", "m")
    assert "--to libsvm" in cli("export", "m", "--to", "liblinear", "-o", "out", status=1).err


@pytest.mark.parametrize(
    ("to", "flags"), [("libsvm", "--model svm --kernel poly"), ("liblinear", "--model logistic")]
)
def test_damaged_text_models_are_refused_or_usable(cli, tmp_path, rng, to, flags):
    X, y = blobs(12, 2)
    cli("fit", write_csv("d.csv", X, y), *flags.split(), "-o", "m")
    cli("export", "m", "--to", to, "-o", "text")
    path = tmp_path / "text"
    text = path.read_text()
    for end in range(len(text)):
        path.write_text(text[:end])
        with pytest.raises(ValueError, match="model file"):
            sx.load(path)
    words = text.replace("\n", " \n ").split(" ")
    for _ in range(1500):
        changed = words.copy()
        changed[rng.integers(len(words))] = rng.choice(
            ["", "-1", "0", "2.5", "99999999999", "nan", "x", "\n", "7:1"]
        )
        path.write_text(" ".join(changed))
        try:
            model = sx.load(path)
        except ValueError as error:
            assert any(word in str(error) for word in ("model", "line"))
        else:
            assert set(model.predict(X)) <= set(model.classes_)


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--model softmax",
        "--model lda",
        "--model svm",
        "--model svm --kernel rbf --standardize",
        "--model svm --kernel poly",
        "--model svm --kernel sigmoid",
    ],
)
def test_onnxruntime_gives_our_labels_and_scores(cli, k, flags):
    X, y = blobs(k=k)
    X, y = X.astype(np.float32), np.array(list("dcba"))[y] if k > 2 else 5 * y
    cli("fit", write_csv("d.csv", X, y), *flags.split(), "-o", "m")
    cli("export", "m", "--to", "onnx", "-o", "m.onnx")
    labels, scores, *_ = onnxruntime.InferenceSession("m.onnx").run(None, {"X": X})
    model = sx.load("m")
    assert labels.tolist() == model.predict(X).tolist()
    assert_close(scores.squeeze(), model.decision_function(X), 1e-10)


@pytest.mark.parametrize("zero_based", [True, False])
def test_an_export_states_its_index_base(cli, tmp_path, zero_based):
    X, y = blobs(k=3)
    dump_svmlight_file(X, y, str(tmp_path / "data"), zero_based=zero_based)
    sx.save(model := sx.SVC().fit(X, y), tmp_path / "m")
    done = cli("export", "m", "--to", "libsvm", "-o", "exported", *["--zero-based"] * zero_based)
    assert f"index {int(not zero_based)}" in done.out + done.err
    tool("svm-predict", tmp_path / "data", "exported", "out")
    assert (np.loadtxt(tmp_path / "out") == model.predict(X)).all()


@pytest.mark.parametrize("to", ["libsvm", "liblinear"])
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("kind", [sx.LogisticRegression, sx.LinearSVC])
def test_exact_ties_get_one_label_everywhere(cli, tmp_path, kind, k, to):
    X, y = blobs(k=k)
    model, origin = kind(fit_intercept=False).fit(X, y), np.zeros((1, X.shape[1]))
    sx.save(model, tmp_path / "m")
    (tmp_path / "data").write_text("0 1:0\n")
    cli("export", "m", "--to", to, "-o", "exported")
    cli("export", "exported", "--to", "onnx", "-o", "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    expected = model.predict(origin)[0]
    assert sx.load(tmp_path / "exported").predict(origin)[0] == expected
    assert session.run(None, {"X": origin.astype(np.float32)})[0][0] == expected
    tool("svm-predict" if to == "libsvm" else "liblinear-predict", "data", "exported", "out")
    assert np.loadtxt(tmp_path / "out") == expected


def test_onnx_from_libsvm_takes_the_width_of_the_training_rows(cli, tmp_path):
    X, y = blobs(k=3)
    X = np.column_stack([X, np.zeros(len(y))]).astype(np.float32)
    sx.save(model := sx.SVC().fit(X, y), tmp_path / "m")
    cli("export", "m", "--to", "libsvm", "-o", "exported")
    cli("export", "exported", "--to", "onnx", "-o", "m.onnx")
    X[:, -1] = 2
    labels, scores = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"X": X})
    assert (labels == model.predict(X)).all()
    assert_close(scores, model.decision_function(X), 1e-6)
