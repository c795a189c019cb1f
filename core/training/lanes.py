"""A Numba type for a run of floats that stays in vector registers, whichever the processor has.

Kernels load and store `Lanes` by their offset from an array's first item, and use +, -, * and / on them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from waflnet.core.training.vectors import LANE, Vectors, data_of


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count, self.vector = count, ir.VectorType(ir.FloatType(), count)
        super().__init__(f"Lanes({count})")


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _operation(define: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(define)


def _shuffled(build: Any, first: Any, second: Any, order: list[int]) -> Any:
    return build.shuffle_vector(first, second, ir.VectorType(LANE, len(order))(order))


def _spread(build: Any, value: Any, kind: Lanes) -> Any:
    return value if value.type == kind.vector else Vectors(build, kind.count).repeat(value)


@_operation
def load(_: Any, array: Any, place: Any, count: Any) -> Any:
    """The floats from that place on: a constant number of them, or as many as other `Lanes` have."""
    if not isinstance(count, types.IntegerLiteral | Lanes):
        return None
    kind = count if isinstance(count, Lanes) else Lanes(count.literal_value)

    def generate(context: Any, build: Any, _: Any, values: Any) -> Any:
        return Vectors(build, kind.count).load(data_of(context, build, array, values[0]), values[1])

    return kind(array, types.int64, count), generate


@_operation
def store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    def generate(context: Any, build: Any, _: Any, values: Any) -> None:
        Vectors(build, lanes.count).store(values[2], data_of(context, build, array, values[0]), values[1])

    return types.void(array, types.int64, lanes), generate


@_operation
def zeros(_: Any, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = Lanes(count.literal_value)
    return kind(count), lambda *_: kind.vector(None)


@_operation
def nonzero(_: Any, lanes: Any) -> Any:
    """A word whose bit j says whether lane j, of 64, is not zero."""

    def generate(context: Any, build: Any, _: Any, values: Any) -> Any:
        return build.bitcast(build.fcmp_unordered("!=", values[0], lanes.vector(None)), ir.IntType(64))

    return types.uint64(lanes), generate


@_operation
def lowest_bit(_: Any, word: Any) -> Any:
    return types.int64(word), lambda context, build, _, values: build.cttz(values[0], cgutils.true_bit)


@_operation
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(word), lambda context, build, _, values: build.ctpop(values[0])


@_operation
def turn(_: Any, source: Any, start: Any, stride: Any, out: Any, out_start: Any, out_stride: Any) -> Any:
    """Transposes 8×8 floats, whose rows lie `stride` apart."""

    def generate(context: Any, build: Any, signature: Any, values: Any) -> None:
        four = Vectors(build, 4)

        def address(argument: int, row: int, column: int) -> Any:
            array, start, stride = values[argument : argument + 3]
            place = build.add(build.add(start, start.type(column)), build.mul(stride, stride.type(row)))
            return four.at(data_of(context, build, signature.args[argument], array), place)

        for column in (0, 4):
            parts = [four.load(address(0, row, column)) for row in range(8)]
            rows = [_shuffled(build, parts[row], parts[row + 4], [*range(8)]) for row in range(4)]
            for _ in range(2):  # interleaving twice transposes each half, of 4×4
                orders = [[start + lane for lane in (0, 8, 1, 9, 4, 12, 5, 13)] for start in (0, 2)]
                rows = [_shuffled(build, rows[i], rows[i + 2], order) for i in (0, 1) for order in orders]
            for row, value in enumerate(rows):
                four.store(value, address(3, column + row, 0))

    return types.void(source, types.int64, types.int64, out, types.int64, types.int64), generate


def _define(symbol: Any, instruction: str) -> None:
    @_operation
    def apply(_: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, Lanes) else right

        def generate(context: Any, build: Any, _: Any, values: Any) -> Any:
            return getattr(build, instruction)(*(_spread(build, v, kind) for v in values), flags=["contract"])

        return kind(*(each if each == kind else types.float32 for each in (left, right))), generate

    @overload(symbol)
    def for_lanes(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if Lanes in (type(left), type(right)) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@_operation
def sqrt(_: Any, lanes: Any) -> Any:
    def generate(context: Any, build: Any, _: Any, values: Any) -> Any:
        kind, name = ir.FunctionType(lanes.vector, [lanes.vector]), f"llvm.sqrt.v{lanes.count}f32"
        return build.call(cgutils.get_or_insert_function(build.module, kind, name), values)

    return lanes(lanes), generate


@_operation
def item(_: Any, array: Any, place: Any) -> Any:
    """The float at that place."""

    def generate(context: Any, build: Any, _: Any, values: Any) -> Any:
        return Vectors(build, 1).item(data_of(context, build, array, values[0]), values[1])

    return types.float32(array, types.int64), generate


@_operation
def prefetch(_: Any, row: Any, index: Any) -> Any:
    """Start to load the cache line of row[index]."""

    def generate(context: Any, build: Any, signature: Any, values: Any) -> None:
        data, number = data_of(context, build, row, values[0]), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        address = build.bitcast(build.gep(data, [values[1]]), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(build.module, kind, "llvm.prefetch.p0")
        build.call(function, [address, number(0), number(2), number(1)])  # read, into L2, data

    return types.void(row, types.int64), generate
