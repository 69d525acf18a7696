"""Builds the compiled core: one C file a module, compiled for each instruction set."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE, NATIVE = "separatrix.native", Path("src/separatrix/native")
SUPPORT = f"{PACKAGE}._support"  # Cython's own code for memoryviews, which the modules share.
BUILT_ONCE = {"_support", "scratch", "svmlight", "team", "watch"}  # Vectors gain them nothing.
MODULES = ["_support", *sorted(path.stem for path in NATIVE.glob("*.pyx"))]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
    "binding": False,
}
# No fast-math: only fusing a multiplication with an addition may change a result.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fno-wrapv"]
FLAGS += os.environ.get("SEPARATRIX_CFLAGS", "").split()  # These come last, so they win.
MSVC_FLAGS = ["/experimental:c11atomics"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [
    *AVX2,
    *(f"-mavx512{part}" for part in ("f", "dq", "vl", "bw")),
    "-mprefer-vector-width=512",
]
BUILDS = {"portable": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    BUILDS |= {"avx2": AVX2, "avx512": AVX512}
# On the stable ABI, one wheel serves Python 3.11 and later. Each call costs microseconds more.
IS_STABLE = os.environ.get("SEPARATRIX_STABLE_ABI") == "1"


class BuildCore(build_ext):
    def build_extensions(self):
        sources = [
            Extension(f"{PACKAGE}.{name}", [str(NATIVE / f"{name}.pyx")]) for name in MODULES
        ]
        sources[0].sources = [str(NATIVE / "_support.c")]
        translated = cythonize(
            sources,
            build_dir=self.build_temp,
            include_path=["src"],
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=SUPPORT,
            nthreads=os.cpu_count(),
            force=True,
        )
        c_files = {each.name.rpartition(".")[2]: Path(each.sources[0]) for each in translated}
        for extension in self.extensions:  # Each needs an object file of its own.
            source = c_files[extension.name.rpartition(".")[2]]
            stub = source.with_name(f"{extension.name}.c")
            stub.write_text(f'#include "{source.name}"\n')
            extension.sources = [str(stub)]
        if self.compiler.compiler_type == "msvc":
            self.adapt_to_windows()
        self.parallel, self.force = os.cpu_count(), True
        super().build_extensions()

    def adapt_to_windows(self):
        """MSVC has no vector types, so CC=clang-cl puts Clang in its place."""
        is_clang = "clang-cl" in os.environ.get("CC", "")
        if not self.compiler.initialized:
            self.compiler.initialize()
        if is_clang:
            self.compiler.cc = os.environ["CC"]
        for extension in self.extensions:
            flags = [f"/clang:{flag}" for flag in extension.extra_compile_args]
            extension.extra_compile_args = ["/std:c11", *(flags if is_clang else MSVC_FLAGS)]

    def copy_extensions_to_source(self):
        for build in BUILDS:
            (NATIVE / f"_{build}").mkdir(exist_ok=True)
        super().copy_extensions_to_source()


def extension(name, flags):
    return Extension(
        f"{PACKAGE}.{name}",
        [],
        include_dirs=[str(NATIVE)],
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_STABLE else [],
        extra_compile_args=FLAGS + flags,
        py_limited_api=IS_STABLE,
    )


if __name__ == "__main__":  # Cython's processes may import this file.
    setup(
        cmdclass={"build_ext": BuildCore},
        options={"bdist_wheel": {"py_limited_api": "cp311"}} if IS_STABLE else {},
        ext_modules=[extension(name, []) for name in MODULES if name in BUILT_ONCE]
        + [
            extension(f"_{build}.{name}", flags)
            for build, flags in BUILDS.items()
            for name in MODULES
            if name not in BUILT_ONCE
        ],
    )
