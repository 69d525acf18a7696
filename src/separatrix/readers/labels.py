"""Which spellings are one label, or one level of a text column."""

import numpy as np

from separatrix.certificate import Array
from separatrix.readers.schema import counted, folded, listed

SHORT_CODE = 2  # Up to this length, case may be the whole meaning, as in the genotypes Aa and AA.


def level_key(level: str) -> str:
    """Spellings with the same key are one level."""
    try:
        return repr(float(level) + 0.0) if len(level) < 16 else level
    except ValueError:
        key = folded(level).removesuffix(".")
        return key if len(key) > SHORT_CODE or key == "no" else level


def as_known_labels(y: Array, classes: Array) -> tuple[Array, list[str]]:
    """Each row's class number, or -1; and notes on labels that training did not have."""
    exact = {str(label): number for number, label in enumerate(classes.tolist())}
    loose = {level_key(label): number for label, number in exact.items()}
    distinct, inverse = np.unique(y, return_inverse=True)
    texts = [str(label) for label in distinct.tolist()]
    numbers = np.array(
        [exact.get(text, loose.get(level_key(text), -1)) for text in texts], dtype=int
    )
    notes = []
    respelled = [
        f"{t!r} as {str(classes[n])!r}"
        for t, n in zip(texts, numbers, strict=True)
        if n >= 0 and t not in exact
    ]
    if respelled and y.dtype.kind == "U":
        notes.append(f"Some labels are unseen in training as written. Read {listed(respelled, 4)}.")
    if unseen := [repr(text) for text, number in zip(texts, numbers, strict=True) if number < 0]:
        rows = counted(int((numbers[inverse] < 0).sum()), "row")
        notes.append(f"Labels unseen in training make {rows} count as errors: {listed(unseen, 6)}.")
    return numbers[inverse], notes
