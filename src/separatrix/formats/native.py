"""The native file: a ZIP archive of one JSON document, plain NumPy arrays and a checksum.

docs/model-files.md describes it.
"""

import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import canonical_csr, is_sparse
from separatrix.errors import MAX_MODEL_BYTES
from separatrix.families.table import SPECS
from separatrix.fit.separability import Separability
from separatrix.formats import records
from separatrix.formats.atomic import replacing
from separatrix.models.model import Model
from separatrix.readers.source import Location

VERSION = 3
DOCUMENT, CHECKSUM = "separatrix.json", "SHA256"


def _stored(members: dict[str, bytes], value: Any) -> Any:
    """The node for a value that JSON lacks."""

    def inner(item: Any) -> Any:
        return records.encode(item, partial(_stored, members))

    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, int) and abs(value) > 2**53:
        return {"integer": hex(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": [inner(item) for item in value]}
    if isinstance(value, np.ndarray):
        name, buffer = f"{len(members)}.npy", io.BytesIO()
        np.lib.format.write_array(buffer, value.copy(order="C"), (1, 0), allow_pickle=False)
        members[name] = buffer.getvalue()
        return {"array": name}
    if is_sparse(value):
        rows = canonical_csr(value)
        return {"csr": inner([rows.data, rows.indices, rows.indptr, rows.shape])}
    raise ValueError(f"A model file cannot hold the {type(value).__name__} {value!r}.")


def _array(raw: bytes) -> Array:
    """Takes its size from the bytes present, so a forged header allocates nothing."""
    buffer = io.BytesIO(raw)
    np.lib.format.read_magic(buffer)
    shape, _, dtype = np.lib.format.read_array_header_1_0(buffer)
    return np.frombuffer(raw, dtype, offset=buffer.tell()).reshape(shape).copy()


def _restored(members: Mapping[str, bytes], node: Any) -> Any:
    def inner(item: Any) -> Any:
        return records.decode(item, partial(_restored, members))

    match node:
        case {"array": name}:
            return _array(members[name])
        case {"csr": parts}:
            from scipy.sparse import csr_array

            *arrays, shape = inner(parts)
            rows = csr_array(tuple(arrays), shape)
            rows.check_format()
            return rows
        case {"objects": items}:
            return np.array(inner(items), dtype=object)
        case {"float": text}:
            return float(text)
        case {"integer": text}:
            return int(text, 16)
    return node


def _digest(members: Mapping[str, bytes]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(members):
        digest.update(name.encode() + hashlib.sha256(members[name]).digest())
    return digest.hexdigest().encode()


def write(subject: Model | Separability, path: Location) -> None:
    content: Any = subject
    if isinstance(subject, Separability):
        names = None if subject.feature_names is None else list(subject.feature_names)
        content = {"classes": subject.classes, "n_features": subject.n_features, "names": names}
        content |= {"findings": subject.findings(), "schema": subject.schema}
        content |= {"left_out": subject.left_out}
    elif part := subject.user_code():
        raise ValueError(f"This model cannot be saved: its {part}, and a model file holds no code.")
    members: dict[str, bytes] = {}
    document = {
        "format": "separatrix",
        "version": VERSION,
        "content": records.encode(content, partial(_stored, members)),
    }
    members[DOCUMENT] = json.dumps(document).encode()
    if sum(map(len, members.values())) > MAX_MODEL_BYTES:
        raise ValueError(f"The model is past the limit of {MAX_MODEL_BYTES >> 30} GiB on a file.")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, raw in {**members, CHECKSUM: _digest(members)}.items():
            archive.writestr(zipfile.ZipInfo(name), raw)


def _members(path: Location) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > min(MAX_MODEL_BYTES, os.path.getsize(path)):
            raise ValueError("it claims a size larger than the file, or past the limit")
        members = {entry.filename: archive.read(entry) for entry in entries}
    if members.pop(CHECKSUM) != _digest(members):
        raise ValueError("its checksum does not match")
    return members


def _check_shapes(model: Model) -> None:
    k = len(model.classes)
    fits = k >= (1 if model.rule.is_multilabel else 2)
    fits &= model.intercept.shape in [(count,) for count in model.rule.plane_counts(k)]
    if model.basis is not None:
        fits &= model.basis.is_well_formed(model.n_features)
    if model.coef is not None:
        width = model.n_features if model.basis is None else model.basis.width
        fits &= model.coef.shape == (len(model.intercept), width)
    elif model.kernel.name != "precomputed":
        fits &= model.support.vectors.shape == (model.support.dual_coef.shape[1], model.n_features)
    if model.estimator not in SPECS:
        raise ValueError(f"it names the unknown estimator {model.estimator!r}")
    if not fits:
        raise ValueError("the sizes of its arrays disagree")


def read(path: Location) -> Model | Separability:
    try:
        members = _members(path)
        document = json.loads(members[DOCUMENT])
        if document["version"] <= VERSION:
            content = records.decode(document["content"], partial(_restored, members))
            if isinstance(content, Model):
                _check_shapes(content)
                return content
            findings = content["findings"]
            result = Separability(
                content["classes"],
                content["n_features"],
                findings.proof,
                content["names"],
                findings,
            )
            result.schema, result.left_out = content["schema"], content.get("left_out", ())
            return result
    except Exception as error:  # Damage can surface as nearly any error of zipfile, json or NumPy.
        raise ValueError(
            f"{path} is damaged, truncated or not a separatrix file: {error}."
        ) from None
    raise ValueError(
        f"{path} has format version {document['version']}, and needs a newer separatrix."
    )
