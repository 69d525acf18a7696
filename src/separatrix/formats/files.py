"""Opening a model file of any kind, which is known by its content."""

from separatrix.fit.separability import Separability
from separatrix.formats import liblinear, libsvm, native
from separatrix.models.model import Model
from separatrix.readers.source import Location, read_bytes


def read_model(path: Location) -> Model | Separability:
    with open(path, "rb") as file:
        if file.read(2) == b"PK":
            return native.read(path)
    text = read_bytes(path).decode("utf-8-sig", errors="replace")
    if text.lstrip().startswith("svm_type"):
        return libsvm.read(text)
    if text.lstrip().startswith("solver_type"):
        return liblinear.read(text)
    raise ValueError(
        f"{path} is not a separatrix, LIBSVM or LIBLINEAR model file, or it is damaged."
    )
