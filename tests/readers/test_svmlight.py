import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file
from support import public

import separatrix as sx
from separatrix.readers.svmlight import parse

finite = st.floats(allow_nan=False, allow_infinity=False)
rows = st.lists(st.tuples(finite, st.dictionaries(st.integers(0, 40), finite)), min_size=1)


@settings(max_examples=100)
@given(
    rows,
    st.sampled_from(["{!r}", "{:.3f}", "{:+.15g}", "{:E}"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_numbers_are_rounded_as_python_rounds_them(rows, form, ending):
    lines = [
        [form.format(label / 2), *(f"{j}:{form.format(v / 2)}" for j, v in row.items())]
        for label, row in rows
    ]
    labels, X, _ = parse(ending.join(map(" ".join, lines)))
    assert labels.tolist() == [float(line[0]) for line in lines]
    for found, line in zip(X.toarray(), lines, strict=True):
        expected = np.zeros(X.shape[1])
        for index, value in (pair.split(":") for pair in line[1:]):
            expected[int(index)] = float(value)
        assert found.tolist() == expected.tolist()


PIECES = [*"0123456789::  \n\r\t#.-+e,", "qid:", "nan", "1e999", "é", "\0", "99999999999", " 1:1"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_is_parsed_or_refused_by_line(text):
    try:
        labels, X, _ = parse(text)
    except ValueError as error:
        assert "On line" in str(error)
    else:
        X.check_format()
        assert X.shape[0] == len(labels)
        assert np.isfinite(X.data).all()


@pytest.mark.parametrize("name", ["a1a.gz", "heart_scale.gz", "leu.gz", "w8a.gz"])
def test_agrees_with_scikit_learn(name):
    X, y = load_svmlight_file(str(public(f"libsvm/{name}")))
    data = sx.read_data(public(f"libsvm/{name}"))
    assert (data.X != X).nnz == 0
    assert data.y.tolist() == y.tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:x", "line 3, the value at index 2"),
        ("1 2:nan", "line 3, the value at index 2"),
        ("1 2", "line 3, '2' is not an index:value pair"),
        ("1,2 2:1", "line 3, the label"),
        ("1 99999999999:1", "line 3.*past the limit"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, line, message):
    (tmp_path / "data").write_text(f"1 1:1\n-1 2:1\n{line}\n")
    with pytest.raises(ValueError, match=message):
        sx.read_data(tmp_path / "data")


def test_the_model_keeps_the_index_base_and_width(cli, tmp_path):
    (tmp_path / "train.csv").write_bytes(gzip.compress(b"1 0:5\n2 1:5\n3 2:5\n"))
    cli("fit", "train.csv", "-o", "m")
    for text in ("0 1:5\n", "0 1:5 9:100\n"):
        (tmp_path / "new").write_text(text)
        assert cli("predict", "m", "new").out == "prediction\n2\n"
