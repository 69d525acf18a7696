"""LIBSVM's classifiers and one-class models.

The file has a plane for each pair of labels, in its own order of them. A positive score
means the earlier label, and the intercept is −rho.
"""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from separatrix.certificate import Array, Kernel, Matrix
from separatrix.data.arrays import canonical_csr, dense
from separatrix.errors import MAX_COEFFICIENTS
from separatrix.formats.foreign import (
    Header,
    encoding_notes,
    finite_numbers,
    integer_labels,
    refuse_other_tasks,
    spelled,
)
from separatrix.models.model import Model
from separatrix.models.predictor import Support
from separatrix.models.rules import OneAgainstOne, pairs
from separatrix.models.schema import Schema
from separatrix.readers import svmlight

KERNEL_NAMES = {"linear": "linear", "polynomial": "poly", "rbf": "rbf", "sigmoid": "sigmoid"}
ESTIMATORS = {"c_svc": "SVC", "nu_svc": "NuSVC", "one_class": "OneClassSVM"}


def _kernel(header: Header) -> Kernel:
    name = KERNEL_NAMES.get(header.word("kernel_type"))
    if name is None:
        raise ValueError(
            f"The kernel type {header.word('kernel_type')!r} cannot be read from a LIBSVM model."
        )
    return Kernel(
        name,
        float(header.numbers("gamma", 1)[0]) if name != "linear" else 1.0,
        header.size("degree", 0, 1000) if name == "poly" else 3,
        float(header.numbers("coef0", 1)[0]) if name in ("poly", "sigmoid") else 0.0,
    )


def _planes(order: Array) -> tuple[Array, Array]:
    """For each of our planes: its number in the file, and the sign between the two."""
    numbers = {pair: index for index, pair in enumerate(combinations(range(len(order)), 2))}
    sides = [(int(order[i]), int(order[j])) for i, j in pairs(len(order))]
    return np.array([numbers[min(s), max(s)] for s in sides]), np.array(
        [1 if a < b else -1 for a, b in sides]
    )


def _relabelled(dual_coef: Array, counts: Array, order: Array) -> tuple[Array, Array]:
    """LIBSVM's table for the classes taken in a new order, and the new order of its vectors."""
    k, groups = len(order), np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1])
    blocks = []
    for new, old in enumerate(order):
        others = np.delete(np.arange(k), new)
        signs = np.where((others > new) == (order[others] > old), 1.0, -1.0)
        blocks.append(
            signs[:, None] * dual_coef[order[others] - (order[others] > old)][:, groups[old]]
        )
    return np.hstack(blocks), np.concatenate([groups[old] for old in order])


def read(text: str) -> Model:
    header = Header.parse(text, "SV")
    kind = header.word("svm_type")
    if kind not in ESTIMATORS:
        refuse_other_tasks(kind)
        raise ValueError(f"The model file has the unknown svm_type {kind!r}.")
    if kind == "one_class":  # The file leaves these lines out.
        header.fields.update(label=["1", "-1"], nr_sv=[header.word("total_sv"), "0"])
    kernel, (classes, order) = _kernel(header), header.classes()
    k, total = len(classes), header.size("total_sv", 1, MAX_COEFFICIENTS)
    rho, counts = header.numbers("rho", k * (k - 1) // 2), header.numbers("nr_sv", k)
    if not len(header.body) == total == counts.sum() or (counts < 0).any() or (counts % 1).any():
        raise ValueError(
            f"The model file is truncated or altered: it declares {total:,} support vectors, "
            f"counts {counts.sum():,.0f} by class and holds {len(header.body):,}."
        )
    fields = [line.split(None, k - 1) for line in header.body]
    table = finite_numbers(
        [word for line in fields for word in line[: k - 1]], "list of coefficients"
    )
    if len(table) != total * (k - 1):
        raise ValueError(
            f"The model file is truncated: each support vector needs {k - 1} coefficients."
        )
    rows = "\n".join("0 " + "".join(line[k - 1 :]) for line in fields)
    vectors = svmlight.parse(rows, header.body_line)[1]
    base = int(not (vectors.indices == 0).any())
    dual_coef, places = _relabelled(table.reshape(total, k - 1).T, counts.astype(int), order)
    vectors = svmlight.rebased(vectors, base, 1)[places]
    if len(rho) * vectors.shape[1] > MAX_COEFFICIENTS and kernel.name == "linear":
        raise ValueError(f"The model is past the limit of {MAX_COEFFICIENTS:,} coefficients.")
    numbers, signs = _planes(order)
    platt = None
    if "probA" in header.fields:
        slope, offset = (header.numbers(key, len(rho))[numbers] for key in ("probA", "probB"))
        platt = np.array([slope, signs * offset])
    support = Support(
        places, counts[order].astype(np.int32), -dual_coef if k == 2 else dual_coef, vectors
    )
    params = {
        "kernel": kernel.name,
        "gamma": kernel.gamma,
        "degree": kernel.degree,
        "coef0": kernel.coef0,
    }
    model = Model(
        classes, vectors.shape[1], OneAgainstOne(), None, -rho[numbers] * signs, kernel, support,
        file_order=order, platt=platt, estimator=ESTIMATORS[kind], params=params,
        schema=Schema(index_base=base),
    )  # fmt: skip
    return (
        replace(model, coef=dense(vectors.T @ model.expansion()).T)
        if kernel.name == "linear"
        else model
    )


def _as_pairs(model: Model) -> Model:
    """A linear model as a LIBSVM one, with each plane's w as its only support vector."""
    assert model.coef is not None
    coef, intercept = model.rule.by_pair(model.coef), model.rule.by_pair(model.intercept)
    k = len(model.classes)
    first, second = np.array(pairs(k)).T
    dual_coef = np.zeros((k - 1, len(coef)))
    dual_coef[second - (second > first), np.arange(len(coef))] = 1
    support = Support(np.arange(len(coef)), np.bincount(first, minlength=k), dual_coef, coef)
    return replace(
        model, rule=OneAgainstOne(), coef=coef, intercept=intercept, held_support=support
    )


def _keeps_vectors(model: Model) -> bool:
    if model.coef is None:
        return True
    if not model.rule.has_support_vectors or model.scaling is not None:
        return False
    if model.support.vectors is None or not len(model.support.rows):
        return False
    rebuilt = dense(model.support.vectors.T @ model.expansion()).T
    return bool(np.allclose(rebuilt, model.coef, rtol=1e-7, atol=1e-14 * abs(model.coef).max()))


def _vector_lines(vectors: Matrix, base: int) -> list[str]:
    rows = canonical_csr(vectors)
    entries = [
        f"{j + base}:{v!r}" for j, v in zip(rows.indices.tolist(), rows.data.tolist(), strict=True)
    ]
    return [" ".join(entries[start:stop]) for start, stop in pairwise(rows.indptr)]


def write(model: Model, base: int) -> tuple[str, list[str]]:
    """The file's text, and notes on what it cannot say."""
    kernel, notes = model.kernel, encoding_notes(model)
    names = {ours: theirs for theirs, ours in KERNEL_NAMES.items()}
    if kernel.name not in names:
        raise ValueError(f"A model with a {kernel.name} kernel cannot be exported.")
    if model.coef is None and model.scaling is not None:
        raise ValueError(
            "LIBSVM's format cannot hold --standardize under a kernel. "
            "Export to ONNX, or scale the data first."
        )
    if model.has_probabilities and model.platt is None:
        notes.append("The export gives the same labels, but no probabilities.")
    if model.break_ties:
        notes.append("LIBSVM gives a tied vote to the first class, so break_ties is lost.")
    # A pair's score of zero goes to the class that LIBSVM lists later.
    order = model.order if model.takes_votes else np.argsort(model.tie_order[::-1])
    model = model if _keeps_vectors(model) else _as_pairs(model)
    k, support = len(model.classes), model.support
    listing, (numbers, signs) = np.argsort(order), _planes(order)
    dual_coef, places = _relabelled(
        support.dual_coef * (-1 if k == 2 else 1), support.counts, listing
    )
    in_file = np.argsort(numbers)
    kind = {ours: theirs for theirs, ours in ESTIMATORS.items()}.get(model.estimator, "c_svc")
    lines = [f"svm_type {kind}", f"kernel_type {names[kernel.name]}"]
    lines += [f"degree {kernel.degree}"] * (kernel.name == "poly")
    lines += [f"gamma {float(kernel.gamma)!r}"] * (kernel.name != "linear")
    lines += [f"coef0 {float(kernel.coef0)!r}"] * (kernel.name in ("poly", "sigmoid"))
    lines += [
        f"nr_class {k}",
        f"total_sv {len(places)}",
        f"rho {spelled((-model.intercept * signs)[in_file])}",
    ]
    has_labels = kind != "one_class"
    lines += [f"label {spelled(integer_labels(model, notes)[listing])}"] * has_labels
    if model.platt is not None:
        slope, offset = model.platt
        lines += [f"probA {spelled(slope[in_file])}", f"probB {spelled((offset * signs)[in_file])}"]
    lines += [f"nr_sv {spelled(support.counts[listing])}"] * has_labels + ["SV"]
    vectors = _vector_lines(support.vectors[places], base)
    lines += [
        f"{spelled(column)} {vector}" for column, vector in zip(dual_coef.T, vectors, strict=True)
    ]
    return "\n".join(lines) + "\n", notes
