"""The native file: a ZIP archive of one JSON document, plain NumPy arrays and a checksum.

docs/formats.md describes it. The JSON names records by class and field, so renaming either
needs a new version and a migration here.
"""

import dataclasses
import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from separatrix import certificate
from separatrix.certificate import Array
from separatrix.data.arrays import canonical_csr, is_sparse
from separatrix.errors import MAX_MODEL_BYTES
from separatrix.fit.separability import Findings, Separability
from separatrix.fit.verification import user_code
from separatrix.formats.atomic import replacing
from separatrix.models.model import Deferred, Model, Scaling, Support
from separatrix.readers.schema import Column, Schema
from separatrix.readers.source import Location

VERSION = 1
DOCUMENT, CHECKSUM = "separatrix.json", "SHA256"
RECORDS: dict[str, Any] = {
    record.__name__: record
    for record in (
        *(Model, Support, Scaling, Schema, Column, Findings),
        *(certificate.Certificate, certificate.Kernel, certificate.SeparationProof),
        *(certificate.LogisticClaim, certificate.NormClaim, certificate.MarginClaim),
        *(certificate.DiscriminantClaim, certificate.Witness, certificate.Floor),
    )
}


def _encode(value: Any, members: dict[str, bytes]) -> Any:
    def inner(item: Any) -> Any:
        return _encode(item, members)

    value = value.value if isinstance(value, Deferred) else value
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
    if isinstance(value, list | tuple):
        items = [inner(item) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        return {"mapping": [[inner(key), inner(item)] for key, item in value.items()]}
    if type(value) in RECORDS.values():
        fields = {
            field.name: inner(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
        return {"record": type(value).__name__, "fields": fields}
    raise ValueError(f"A model file cannot hold the {type(value).__name__} {value!r}.")


def _array(raw: bytes) -> Array:
    """Takes its size from the bytes present, so a forged header allocates nothing."""
    buffer = io.BytesIO(raw)
    np.lib.format.read_magic(buffer)
    shape, _, dtype = np.lib.format.read_array_header_1_0(buffer)
    return np.frombuffer(raw, dtype, offset=buffer.tell()).reshape(shape).copy()


def _decode(node: Any, members: Mapping[str, bytes]) -> Any:
    def inner(item: Any) -> Any:
        return _decode(item, members)

    match node:
        case {"record": name, "fields": fields}:
            return RECORDS[name](**{key: inner(item) for key, item in fields.items()})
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
        case {"mapping": items}:
            return dict(inner(items))
        case {"tuple": items}:
            return tuple(inner(items))
        case {"float": text}:
            return float(text)
        case {"integer": text}:
            return int(text, 16)
        case list():
            return [inner(item) for item in node]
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
    elif part := user_code(subject):
        raise ValueError(f"This model cannot be saved: its {part}, and a model file holds no code.")
    members: dict[str, bytes] = {}
    document = {"format": "separatrix", "version": VERSION, "content": _encode(content, members)}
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
    planes = [k * (k - 1) // 2] if model.rule == "pairs" else [k, 1] if k == 2 else [k]
    fits = k > 1 and model.intercept.shape in [(count,) for count in planes]
    if model.coef is not None:
        fits &= model.coef.shape == (len(model.intercept), model.n_features)
    elif model.kernel.name != "precomputed":
        fits &= model.support.vectors.shape == (model.support.dual_coef.shape[1], model.n_features)
    if not fits:
        raise ValueError("the sizes of its arrays disagree")


def read(path: Location) -> Model | Separability:
    try:
        members = _members(path)
        document = json.loads(members[DOCUMENT])
        if document["version"] <= VERSION:
            content = _decode(document["content"], members)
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
            result.schema = content["schema"]
            return result
    except Exception as error:  # Damage can surface as nearly any error of zipfile, json or NumPy.
        raise ValueError(
            f"{path} is damaged, truncated or not a separatrix file: {error}."
        ) from None
    raise ValueError(
        f"{path} has format version {document['version']}, and needs a newer separatrix."
    )
