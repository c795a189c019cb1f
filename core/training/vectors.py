"""Writes LLVM's instructions for vectors of floats, on which all compiled kernels build."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

WORD, LANE = ir.IntType(64), ir.IntType(32)


class Vectors:
    """An array is the address of its data, and offsets from it count items."""

    def __init__(self, build: Any, lanes: int) -> None:
        self.build, self.lanes = build, lanes
        self.floats = ir.VectorType(ir.FloatType(), lanes)

    def at(self, pointer: Any, *offsets: Any) -> Any:
        for offset in offsets:
            pointer = self.build.gep(pointer, [WORD(offset) if isinstance(offset, int) else offset])
        return pointer

    def item(self, pointer: Any, *offsets: Any) -> Any:
        return self.build.load(self.at(pointer, *offsets))

    def load(self, pointer: Any, *offsets: Any) -> Any:
        wide = self.build.bitcast(self.at(pointer, *offsets), self.floats.as_pointer())
        return self.build.load(wide, align=4)

    def store(self, vector: Any, pointer: Any, *offsets: Any) -> None:
        wide = self.build.bitcast(self.at(pointer, *offsets), vector.type.as_pointer())
        self.build.store(vector, wide, align=4)

    def repeat(self, number: Any) -> Any:
        first = self.build.insert_element(ir.VectorType(number.type, self.lanes)(None), number, LANE(0))
        return self.build.shuffle_vector(first, first, ir.VectorType(LANE, self.lanes)(None))

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.build, value)

    def multiply_add(self, left: Any, right: Any, total: Any) -> Any:
        build, kind = self.build, ir.FunctionType(self.floats, [self.floats] * 3)
        function = cgutils.get_or_insert_function(build.module, kind, f"llvm.fmuladd.v{self.lanes}f32")
        return build.call(function, [left, right, total])


def data_of(context: Any, build: Any, kind: Any, array: Any) -> Any:
    """The address of the first item of an array, whose Numba type is `kind`."""
    return context.make_array(kind)(context, build, array).data
