"""What the model files of LIBSVM and LIBLINEAR share: a header of keywords, and their labels."""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.errors import MAX_CLASSES
from separatrix.models.model import Model
from separatrix.readers.schema import listed
from separatrix.readers.svmlight import whole_if_possible


@dataclass(frozen=True)
class Header:
    fields: dict[str, list[str]]
    body: list[str]
    body_line: int

    @classmethod
    def parse(cls, text: str, last_keyword: str) -> "Header":
        lines = text.splitlines()
        fields: dict[str, list[str]] = {}
        for index, line in enumerate(lines):
            if line.split() == [last_keyword]:
                if not text.endswith(("\n", "\r")):  # Both programs end every line.
                    raise ValueError("The model file is truncated: its last line has no end.")
                return cls(fields, [line for line in lines[index + 1 :] if line.strip()], index + 2)
            if line.split():
                fields[line.split()[0]] = line.split()[1:]
        raise ValueError(f"The model file is truncated: it has no {last_keyword!r} line.")

    def word(self, key: str) -> str:
        return " ".join(self.fields.get(key, []))

    def numbers(self, key: str, count: int) -> Array:
        values = finite_numbers(self.fields.get(key, []), f"{key!r} line")
        if len(values) != count:
            raise ValueError(
                f"The model file's {key!r} line should hold {count} numbers, not {len(values)}."
            )
        return values

    def size(self, key: str, least: int, limit: int) -> int:
        value = self.numbers(key, 1)[0]
        if not least <= value <= limit or value % 1:
            raise ValueError(
                f"The model file's {key} is {value:.12g}, outside the "
                f"limits of {least} to {limit:,}."
            )
        return int(value)

    def classes(self) -> tuple[Array, Array]:
        """The sorted labels, and each one's place in the file's order."""
        labels = whole_if_possible(self.numbers("label", self.size("nr_class", 2, MAX_CLASSES)))
        classes, order = np.unique(labels, return_index=True)
        if len(classes) < len(labels):
            raise ValueError("The model file lists a label twice.")
        return classes, order


def finite_numbers(words: list[str], where: str) -> Array:
    try:
        values = np.array(words, dtype=float)
    except ValueError:
        values = np.array([np.nan])
    if not (abs(values) < 1e150).all():
        raise ValueError(f"The model file's {where} holds something that is not a finite number.")
    return values


def refuse_other_tasks(kind: str) -> None:
    task = "one-class" if "one" in kind.lower() else "regression" if "svr" in kind.lower() else None
    if task:
        raise ValueError(f"This is a {task} model ({kind}), which separatrix does not read.")


def spelled(values: Array) -> str:
    return " ".join(map(repr, np.asarray(values).tolist()))


def integer_labels(model: Model, notes: list[str]) -> Array:
    """Both programs know only 32-bit integer labels."""
    classes = model.classes
    if classes.dtype.kind in "iuf" and (classes % 1 == 0).all() and abs(classes).max() < 2**31:
        return classes.astype(int)
    notes.append(
        "The format has only integer labels, so the classes are numbered: "
        f"{listed([f'{i} = {label}' for i, label in enumerate(classes.tolist())], 50)}."
    )
    return np.arange(len(classes))


def encoding_notes(model: Model) -> list[str]:
    columns = model.schema.columns if model.schema else ()
    if all(column.kind == "number" for column in columns):
        return []
    return ["The export expects the encoded features, in the order that `fit --json` lists them."]
