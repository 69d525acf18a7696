"""Short vectors for compiled loops, where the compiler's own vectoriser falls short.

A vector is 32 bytes of floats; LLVM splits or joins them to suit the processor. Places are
offsets into a contiguous array's memory, and nothing checks them.

Numba's cache does not notice a change to this file: delete `__pycache__` after one.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from separatrix.certificate import Array

BYTES = 32


def padded(rows: int, columns: int, dtype: Any, values: Array | None = None) -> Array:
    """Zeros, or `values`, in rows of whole vectors that start on a cache line."""
    size = np.dtype(dtype).itemsize
    width = -(-columns * size // BYTES) * BYTES // size
    memory = np.zeros(rows * width + 64, dtype)
    start = -memory.ctypes.data % 64 // size
    table = memory[start : start + rows * width].reshape(rows, width)
    if values is not None:
        table[:, :columns] = values
    return table


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, args[0]).data
    place = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(start, [place]), pointee.as_pointer())


@intrinsic
def load(_: Any, array: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, args, vector), align=1)

    return Lanes(array.dtype)(array, place), generate


@intrinsic
def store(_: Any, array: Any, place: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=1)

    return types.none(array, place, values), generate


@intrinsic
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Harmless at any place, even outside the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        read, keep, data = map(cgutils.int32_t, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, read, keep, data])

    return types.none(array, place), generate


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """One float in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.Constant(context.get_value_type(signature.return_type), None)
        for lane in range(signature.return_type.count):
            vector = builder.insert_element(vector, args[0], cgutils.int32_t(lane))
        return vector

    return Lanes(value)(value), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return a(a, b, c), generate


@intrinsic
def total(_: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, count = args[0], values.count
        for half in (count >> shift for shift in range(1, count.bit_length())):
            order = [(lane + half) % count for lane in range(count)]
            turn = ir.Constant(ir.VectorType(cgutils.int32_t, count), order)
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, turn))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return values.dtype(values), generate
