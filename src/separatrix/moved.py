"""Modules that released pickles name, and that have since moved.

`pickle.load` imports a class's module before any of our code can migrate the object, so the old
names must be importable. Nothing is loaded until a pickle asks for one.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Python imports a module's parents first, so the packages are listed too.
NEW_NAMES = {
    "separatrix.fit.inference": "separatrix.inference",
    "separatrix.fit.inference.analysis": "separatrix.inference.analysis",
    "separatrix.fit.inference.design": "separatrix.families.logistic.design",
    "separatrix.fit.path": "separatrix.selection.path",
    "separatrix.fit.softmax": "separatrix.families.logistic",
    "separatrix.fit.softmax.logistic": "separatrix.families.logistic.spec",
}


class Importer:
    """Imports an old name as an empty module that looks its attributes up in the new one."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in NEW_NAMES:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(getattr, import_module(NEW_NAMES[module.__name__]))


sys.meta_path.append(Importer())  # Last, so that only imports that would have failed reach it.
