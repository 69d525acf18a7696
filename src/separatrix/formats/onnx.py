"""Export to ONNX, in standard operators that compute in float64."""

from typing import Any

import numpy as np

from separatrix.data.arrays import dense
from separatrix.errors import MissingExtraError
from separatrix.models.model import Model
from separatrix.models.predictor import pairs

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise MissingExtraError("Export to ONNX", "onnx") from None

OPSET, IR_VERSION = 17, 8
MAX_BYTES = 2_000_000_000  # Protocol Buffers' own limit.


class _Graph:
    def __init__(self) -> None:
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
                    numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}")
                )
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        output = output or f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output


def _kernel_values(op: _Graph, model: Model, X: str) -> str:
    kernel, vectors = model.kernel, dense(model.support.vectors)
    if model.scaling is not None:
        X = op("Div", op("Sub", X, model.scaling.centre), model.scaling.scale)
    if kernel.name == "rbf":
        centre = vectors.mean(axis=0)
        X, vectors = op("Sub", X, centre), vectors - centre
        lengths = op("Add", op("ReduceSum", op("Mul", X, X), [1]), (vectors**2).sum(axis=1))
        return op(
            "Exp",
            op("Mul", op("Sub", op("MatMul", X, 2 * vectors.T), lengths), float(kernel.gamma)),
        )
    base = op("Add", op("MatMul", X, kernel.gamma * vectors.T), float(kernel.coef0))
    if kernel.name == "poly":
        return op("Pow", base, float(kernel.degree))
    # Runtimes often lack a float64 Tanh.
    return op("Sub", 1.0, op("Div", 2.0, op("Add", op("Exp", op("Mul", base, 2.0)), 1.0)))


def _class_table(op: _Graph, model: Model, scores: str) -> tuple[str, str]:
    """The table whose largest entry is the label, and the values of `decision_function`."""
    k = len(model.classes)
    if len(model.intercept) == 1:
        return op("MatMul", scores, [[0.0, 1.0]]), scores
    if model.rule != "pairs":
        return scores, scores if k > 2 else op("MatMul", scores, [[-1.0], [1.0]])
    sides = np.zeros((len(model.intercept), k))
    for plane, (i, j) in enumerate(pairs(k)):
        sides[plane, i], sides[plane, j] = 1, -1
    won = op("Cast", op("Greater", scores, 0.0), to=TensorProto.DOUBLE)
    wins, favour = (
        op("Add", op("MatMul", won, sides), (sides < 0).sum(axis=0, dtype=float)),
        op("MatMul", scores, sides),
    )
    ranked = op("Add", wins, op("Div", favour, op("Mul", op("Add", op("Abs", favour), 1.0), 3.0)))
    if model.file_order is not None:
        wins = op("Sub", wins, model.file_order / k)
    shown = scores if model.shows_pairs else ranked
    return ranked if model.break_ties else wins, shown


def write(model: Model, double: bool) -> tuple[bytes, list[str]]:
    if model.kernel.name not in ("linear", "rbf", "poly", "sigmoid"):
        raise ValueError(f"A model with a {model.kernel.name} kernel cannot be exported.")
    if others := [
        c.name for c in (model.schema.columns if model.schema else ()) if c.kind != "number"
    ]:
        raise ValueError(
            f"ONNX export takes numeric features only, but {others[0]!r} holds text or dates."
        )
    op = _Graph()
    X = op("Cast", "X", to=TensorProto.DOUBLE)
    if model.coef is not None:
        scores = op("MatMul", X, model.coef.T)
    else:
        scores = op("MatMul", _kernel_values(op, model, X), dense(model.expansion()))
    table, shown = _class_table(op, model, op("Add", scores, model.intercept))
    classes = np.array(model.classes.tolist())
    classes = classes if classes.dtype.kind in "bif" else classes.astype(str).astype(object)
    op("Gather", classes, op("ArgMax", table, axis=1, keepdims=0), output="label")
    label_type = op.constants[-1].data_type
    op("Identity", shown, output="scores")
    outputs = [helper.make_tensor_value_info("label", label_type, ["rows"])]
    outputs.append(helper.make_tensor_value_info("scores", TensorProto.DOUBLE, ["rows", None]))
    if model.rule == "softmax":
        op("Softmax", table, axis=1, output="probabilities")
        outputs.append(
            helper.make_tensor_value_info(
                "probabilities", TensorProto.DOUBLE, ["rows", len(classes)]
            )
        )
    input_type = TensorProto.DOUBLE if double else TensorProto.FLOAT
    inputs = [helper.make_tensor_value_info("X", input_type, ["rows", model.n_features])]
    graph = helper.make_graph(op.nodes, "separatrix", inputs, outputs, op.constants)
    exported = helper.make_model(
        graph,
        producer_name="separatrix",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    is_lost = model.has_probabilities and model.rule != "softmax"
    notes = ["The export gives labels and scores, but no probabilities."] if is_lost else []
    return exported.SerializeToString(), notes
