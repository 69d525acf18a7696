"""Export to ONNX, in standard operators that compute in float64."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from separatrix.basis import Axis
from separatrix.certificate import Array
from separatrix.data.arrays import dense
from separatrix.errors import MAX_MAGNITUDE, MissingExtraError
from separatrix.models.effects import effects_of
from separatrix.models.model import Model
from separatrix.models.results import Absent
from separatrix.models.rules import Cumulative, pairs
from separatrix.models.schema import Column, Schema
from separatrix.readers.columns import date_codes
from separatrix.readers.levels import level_reader, likely_spellings
from separatrix.readers.missing import Codes

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise MissingExtraError("Export to ONNX", "onnx") from None

OPSET, IR_VERSION = 17, 8
MAX_BYTES = 2_000_000_000  # Protocol Buffers' own limit.
MISSING_LEVEL = -2  # An unseen one is -1.
OUTPUTS = ("label", "scores", "probabilities")
CASES = (str, str.lower, str.upper, str.capitalize, str.title)
PADDINGS = ("{}", " {}", "{} ", " {} ")


class _Graph:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node. An input is the name of a value, or a constant."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                if np.asarray(value).nbytes > MAX_BYTES:
                    raise ValueError("The model is past ONNX's limit of 2 GB.")
                self.constants.append(
                    numpy_helper.from_array(
                        np.asarray(value), f"{self._prefix}c{len(self.constants)}"
                    )
                )
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        output = output or f"{self._prefix}v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output


def _matched(op: _Graph, d: int, X: str) -> tuple[str, str]:
    """Rows of any width at the model's own, and the squared length of what lies beyond it."""
    padded = op("Pad", X, [0, 0, 0, d + 1])
    beyond = op("Slice", padded, [d], [2**62], [1])
    return op("Slice", padded, [0], [d], [1]), op("ReduceSum", op("Mul", beyond, beyond), [1])


def _kernel_values(op: _Graph, model: Model, X: str, beyond: Any) -> str:
    kernel, vectors = model.kernel, dense(model.support.vectors)
    if model.scaling is not None:
        X = op("Div", op("Sub", X, model.scaling.centre), model.scaling.scale)
    if kernel.name == "rbf":
        centre = vectors.mean(axis=0)
        X, vectors = op("Sub", X, centre), vectors - centre
        lengths = op(
            "Add",
            op("ReduceSum", op("Mul", X, X), [1]),
            op("Add", beyond, (vectors**2).sum(axis=1)),
        )
        return op(
            "Exp",
            op("Mul", op("Sub", op("MatMul", X, 2 * vectors.T), lengths), float(kernel.gamma)),
        )
    base = op("Add", op("MatMul", X, kernel.gamma * vectors.T), float(kernel.coef0))
    if kernel.name == "poly":
        return op("Pow", base, float(kernel.degree))
    # Runtimes often lack a float64 Tanh.
    return op("Sub", 1.0, op("Div", 2.0, op("Add", op("Exp", op("Mul", base, 2.0)), 1.0)))


def _entries(op: _Graph, axis: Axis, cells: str, is_double: bool) -> tuple[str, str]:
    """Each cell's knot, and its entry."""

    def total(marks: str, sizes: Array) -> str:
        counted = op("Mul", op("Cast", marks, to=TensorProto.INT64), sizes)
        return op("ReduceSum", counted, [1], keepdims=0)

    knots, values = axis.knots, axis.values
    if not is_double and axis.is_stepped:  # A cell that was at a cut must still be there.
        knots = np.minimum(knots, _through_single(knots))
    values = values if is_double else _through_single(values)
    knot = total(op("GreaterOrEqual", cells, knots), np.minimum(np.arange(len(knots)), 1))
    own = total(op("Equal", cells, values), len(knots) + np.arange(len(values)))
    return knot, op("Where", op("Greater", own, 0), own, knot)


def _through_single(values: Array) -> Array:
    """Those that float32 cannot hold stay as they are."""
    fits = abs(values) <= np.finfo(np.float32).max
    return np.where(fits, (values * fits).astype(np.float32), values)


def _additive_scores(op: _Graph, model: Model, X: str, is_double: bool) -> str:
    parts = []
    for effect in effects_of(model):
        first, *others = effect.term.axes
        cells = op("Gather", X, [first.column], axis=1)
        knot, entry = _entries(op, first, cells, is_double)
        for axis in others:
            own = _entries(op, axis, op("Gather", X, [axis.column], axis=1), is_double)[1]
            entry = op("Add", op("Mul", entry, axis.size), own)
        parts.append(op("Gather", effect.table, entry))
        if not first.is_stepped:
            knots, slopes = first.knots[:, None], np.zeros_like(effect.table)
            slopes[: len(knots) - 1] = np.diff(effect.table[: len(knots)], axis=0) / np.diff(
                knots, axis=0
            )
            inside = op("Min", op("Max", cells, knots[0]), knots[-1])
            beyond = op("Sub", inside, op("Gather", knots, knot))
            parts.append(op("Mul", beyond, op("Gather", slopes, entry)))
    return reduce(partial(op, "Add"), parts)


def _ordered_table(op: _Graph, log_shares: Array, scores: str) -> str:
    """The log-probabilities. Runtimes often lack a float64 Softplus."""
    k, sizes = len(log_shares), op("Abs", scores)
    tails = op("Log", op("Add", op("Exp", op("Neg", sizes)), 1.0))
    above, below = (
        op("MatMul", op("Add", tails, op("Mul", op(side, sizes, scores), 0.5)), places)
        for side, places in (("Sub", np.eye(k - 1, k, 1)), ("Add", np.eye(k - 1, k)))
    )
    return op("Sub", log_shares, op("Add", above, below))


def _class_table(op: _Graph, model: Model, scores: str) -> tuple[str, str]:
    """The table whose largest entry is the label, and the values of `decision_function`."""
    k = len(model.classes)
    if len(model.intercept) == 1:
        return op("MatMul", scores, [[0.0, 1.0]]), scores
    if isinstance(model.rule, Cumulative):
        table = _ordered_table(op, model.rule.log_shares(model), scores)
        return table, table
    if not model.takes_votes:
        return scores, scores if k > 2 else op("MatMul", scores, [[-1.0], [1.0]])
    sides = np.zeros((len(model.intercept), k))
    for plane, (i, j) in enumerate(pairs(k)):
        sides[plane, i], sides[plane, j] = 1, -1
    first, second = model.order[np.array(pairs(k)).T]
    least = np.where(first > second, -1e-300, 0.0)  # Zero goes to the class that is listed later.
    won = op("Cast", op("Greater", scores, least), to=TensorProto.DOUBLE)
    wins, favour = (
        op("Add", op("MatMul", won, sides), (sides < 0).sum(axis=0, dtype=float)),
        op("MatMul", scores, sides),
    )
    ranked = op("Add", wins, op("Div", favour, op("Mul", op("Add", op("Abs", favour), 1.0), 3.0)))
    shown = scores if model.shows_pairs else ranked
    return ranked if model.break_ties else wins, shown


def _targets(op: _Graph, scores: str) -> dict[str, str]:
    """Runtimes' own Sigmoid loses the digits of a small probability."""
    odds_against = op("Exp", op("Min", op("Neg", scores), 709.0))
    return {
        "label": op("Cast", op("Greater", scores, 0.0), to=TensorProto.INT64),
        "scores": scores,
        "probabilities": op("Div", 1.0, op("Add", odds_against, 1.0)),
    }


def _graph(model: Model, op: _Graph, rows: str, is_double: bool) -> dict[str, str]:
    """Returns the names of the values `label`, `scores` and, if there are any, `probabilities`."""
    if model.kernel.name not in ("linear", "rbf", "poly", "sigmoid"):
        raise ValueError(f"A model with a {model.kernel.name} kernel cannot be exported.")
    X = op("Cast", rows, to=TensorProto.DOUBLE)
    beyond: Any = np.zeros(1)
    if model.file_order is not None:  # Its file does not say how wide the training rows were.
        X, beyond = _matched(op, model.n_features, X)
    if model.basis is not None:
        scores = _additive_scores(op, model, X, is_double)
    elif model.coef is not None:
        scores = op("MatMul", X, model.coef.T)
    else:
        scores = op("MatMul", _kernel_values(op, model, X, beyond), dense(model.expansion()))
    scores = op("Add", scores, model.intercept)
    if model.rule.is_multilabel:
        return _targets(op, scores)
    table, shown = _class_table(op, model, scores)
    order, ranks = (
        model.tie_order,
        table if model.threshold is None else op("Add", table, [model.cut, 0.0]),
    )
    best = op("ArgMax", op("Gather", ranks, order, axis=1), axis=1, keepdims=0)
    values = {"label": op("Gather", _labels(model)[order], best), "scores": shown}
    if model.prior_shift is not None:
        table = op("Add", table, model.prior_shift)
    if absent := model.result(Absent):  # The probabilities have a column for every class.
        spread = np.eye(len(absent.present))[absent.present]
        table = op("Add", op("MatMul", table, spread), Absent.NEVER * ~absent.present)
    return values | (
        {"probabilities": op("Softmax", table, axis=1)}
        if model.rule.is_softmax_of_class_scores
        else {}
    )


def _labels(model: Model) -> Array:
    classes = np.arange(2) if model.rule.is_multilabel else np.array(model.classes.tolist())
    return classes if classes.dtype.kind in "bif" else classes.astype(str).astype(object)


def _label_shape(model: Model, rows: str | None) -> list[str | None]:
    return [rows, None] if model.rule.is_multilabel else [rows]


def declare_outputs(model: Model, scope: Any, inputs: Any) -> list[Any]:
    """For skl2onnx: the labels, then the probabilities, or the scores if there are none."""
    from skl2onnx.common import data_types

    label = data_types.guess_data_type(_labels(model))[0][1]
    is_double = isinstance(inputs[0].type, data_types.DoubleTensorType)
    second = data_types.DoubleTensorType if is_double else data_types.FloatTensorType
    kinds = {
        "label": type(label)(_label_shape(model, None)),
        "probabilities" if model.rule.exports_probabilities else "scores": second([None, None]),
    }
    return [scope.declare_local_variable(*output) for output in kinds.items()]


def add_nodes(model: Model, scope: Any, operator: Any, container: Any) -> None:
    op = _Graph(scope.get_unique_variable_name("separatrix") + "_")
    rows = op(
        "Concat",
        *(op("Cast", name, to=TensorProto.DOUBLE) for name in operator.input_full_names),
        axis=1,
    )
    is_double = all(
        each.type.to_onnx_type().tensor_type.elem_type == TensorProto.DOUBLE
        for each in operator.inputs
    )
    if model.basis is not None and model.schema is not None and model.schema.is_table:
        if any(column.kind == "category" for column in model.schema.columns):
            raise ValueError("For a model with text columns, use separatrix export --to onnx.")
        rows = _filled(op, model.schema.plans, rows, is_double)
    values, (label, second) = _graph(model, op, rows, is_double), operator.outputs
    op("Identity", values["label"], output=label.full_name)
    kind = second.type.to_onnx_type().tensor_type.elem_type
    op("Cast", values.get("probabilities", values["scores"]), to=kind, output=second.full_name)
    for constant in op.constants:
        container.initializers.append(constant)
    for node in op.nodes:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        name = scope.get_unique_operator_name(node.op_type)
        container.add_node(
            node.op_type, list(node.input), list(node.output), name=name, **attributes
        )


def _filled(op: _Graph, columns: Sequence[Column], name: str, is_double: bool) -> str:
    """Columns of numbers or days, with each one's stand-in for NaN, infinity and its codes."""
    values = op("Cast", name, to=TensorProto.DOUBLE)
    is_given = op("LessOrEqual", op("Abs", values), MAX_MAGNITUDE)
    codes = [
        date_codes(Codes(c.codes), c.style, c.reads_months)
        if c.kind == "date"
        else Codes(c.codes).numbers
        for c in columns
    ]
    for row in zip_longest(*codes, fillvalue=np.nan):
        # A code such as -999.9 is another number once it has been through float32.
        for kind in (np.float32, float)[: 1 + is_double]:
            stored = np.array(row, kind).astype(float)
            is_given = op("And", is_given, op("Not", op("Equal", values, stored)))
    return op("Where", is_given, values, [column.stand_in for column in columns])


def _levels(op: _Graph, column: Column, name: str) -> str:
    """ONNX cannot trim, nor fold case without a locale, so the likely spellings are listed."""
    fill = MISSING_LEVEL if column.keeps_blanks else column.stand_in
    cased = (way(cell) for cell in [*likely_spellings(column), "NaN"] for way in CASES)
    cells = list(dict.fromkeys(padding.format(cell) for cell in cased for padding in PADDINGS))
    numbers = np.nan_to_num([*map(level_reader(column), cells)], nan=fill).astype(int)
    lookup: Any = {"keys_strings": cells, "values_int64s": numbers.tolist()}
    level = op("LabelEncoder", name, domain="ai.onnx.ml", default_int64=-1, **lookup)
    if column.is_direct:
        number = op("Cast", level, to=TensorProto.DOUBLE)
        return op("Where", op("Equal", level, MISSING_LEVEL), float(column.stand_in), number)
    is_level = op("Equal", level, np.arange(column.has_reference, len(column.levels)))
    return op("Cast", is_level, to=TensorProto.DOUBLE)


def _inputs(op: _Graph, model: Model, double: bool) -> tuple[list[Any], str]:
    """One matrix X; or if some columns are not numbers, an input for each column."""
    number = TensorProto.DOUBLE if double else TensorProto.FLOAT
    plans = (model.schema or Schema()).plans
    if all(column.kind == "number" for column in plans):
        width = model.n_features if model.file_order is None else "columns"
        rows = _filled(op, plans, "X", double) if plans else "X"
        return [helper.make_tensor_value_info("X", number, ["rows", width])], rows
    inputs, parts = [], []
    for column in plans:
        name, is_text = column.name + "_" * (column.name in OUTPUTS), column.kind == "category"
        kind = TensorProto.STRING if is_text else number
        inputs.append(helper.make_tensor_value_info(name, kind, ["rows", 1]))
        if column.features:
            parts.append(
                _levels(op, column, name) if is_text else _filled(op, [column], name, double)
            )
    return inputs, op("Concat", *parts, axis=1)


def write(model: Model, double: bool) -> tuple[bytes, list[str]]:
    op, outputs = _Graph("separatrix/"), []
    inputs, rows = _inputs(op, model, double)
    for name, value in _graph(model, op, rows, double).items():
        op("Identity", value, output=name)
        kind = (
            helper.np_dtype_to_tensor_dtype(_labels(model).dtype)
            if name == "label"
            else TensorProto.DOUBLE
        )
        shape = _label_shape(model, "rows") if name == "label" else ["rows", None]
        outputs.append(helper.make_tensor_value_info(name, kind, shape))
    has_text = any(node.domain for node in op.nodes)
    graph = helper.make_graph(op.nodes, "separatrix", inputs, outputs, op.constants)
    exported = helper.make_model(
        graph,
        producer_name="separatrix",
        ir_version=IR_VERSION,
        opset_imports=[
            helper.make_opsetid("", OPSET),
            *[helper.make_opsetid("ai.onnx.ml", 2)] * has_text,
        ],
    )
    is_lost = model.has_probabilities and not model.rule.exports_probabilities
    notes = ["The export gives labels and scores, but no probabilities."] if is_lost else []
    if inputs[0].name != "X" or len(inputs) > 1:
        notes.append(
            "Each column is an input of shape (rows, 1). A date is in days since 1970; NaN "
            "or '' is missing."
        )
    if has_text:
        notes.append(
            "Text must be spelled as in training, or in lower, upper or title case, with at most "
            "one space on each side. Any other spelling is an unseen level here, even where "
            "`predict` would know it, so trim the text first."
        )
    return exported.SerializeToString(), notes
