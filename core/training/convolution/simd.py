"""The inner loops of the convolution kernels, in LLVM's terms, so that their sums stay in registers.

LLVM splits a vector of `lanes` floats into whatever registers the processor has. Tables hold offsets into
the flat data of an array, and nothing here checks them.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WORD, LANE = ir.IntType(64), ir.IntType(32)


class _Vectors:
    """Writes the instructions of one intrinsic, whose arguments are numbers and arrays' addresses."""

    def __init__(self, context: Any, build: Any, signature: Any, values: Any, lanes: int) -> None:
        self.build, self.lanes = build, lanes
        self.floats = ir.VectorType(ir.FloatType(), lanes)
        self.arguments = [
            context.make_array(kind)(context, build, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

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

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        build, kind = self.build, ir.FunctionType(self.floats, [self.floats] * 3)
        function = cgutils.get_or_insert_function(build.module, kind, f"llvm.fmuladd.v{self.lanes}f32")
        build.store(build.call(function, [left, right, build.load(total)]), total)


def _generator(write: Callable[..., None], lanes: int) -> Callable[..., None]:
    def generate(context: Any, build: Any, signature: Any, values: Any) -> None:
        vectors = _Vectors(context, build, signature, values, lanes)
        write(vectors, *vectors.arguments)

    return generate


def multiply(height: int, lanes: int) -> Any:
    """out[r·step + l] = start[l] + Σₜ a[rows[r] + terms[t]]·b[t, l], for `height` rows r."""

    def write(
        v: _Vectors, out: Any, step: Any, start: Any, a: Any, rows: Any, terms: Any, *rest: Any
    ) -> None:
        build, (count, b) = v.build, rest
        totals = [v.variable(v.load(start)) for _ in range(height)]
        corners = [v.at(a, v.item(rows, row)) for row in range(height)]
        with cgutils.for_range(build, count) as term:
            offset, factors = v.item(terms, term.index), v.load(b, build.mul(term.index, WORD(lanes)))
            for total, corner in zip(totals, corners, strict=True):
                v.add_product(total, v.repeat(v.item(corner, offset)), factors)
        for row, total in enumerate(totals):
            v.store(build.load(total), out, build.mul(step, WORD(row)))

    def typed(_: Any, out: Any, step: Any, start: Any, a: Any, rows: Any, terms: Any, n: Any, b: Any) -> Any:
        return types.void(out, step, start, a, rows, terms, n, b), _generator(write, lanes)

    return intrinsic(typed)


def add_pieces(pieces: int, lanes: int) -> Any:
    """to[into[p] + l] += Σⱼ factors[j]·source[offsets[j] + among[p] + l], for `pieces` pieces p."""

    def write(v: _Vectors, to: Any, into: Any, source: Any, among: Any, *entries: Any) -> None:
        build, (offsets, factors, count) = v.build, entries
        totals = [v.variable(v.floats(None)) for _ in range(pieces)]
        starts = [v.at(source, v.item(among, piece)) for piece in range(pieces)]
        with cgutils.for_range(build, count) as entry:
            offset, factor = v.item(offsets, entry.index), v.repeat(v.item(factors, entry.index))
            for total, start in zip(totals, starts, strict=True):
                v.add_product(total, factor, v.load(start, offset))
        for piece, total in enumerate(totals):  # one by one, since they may overlap
            place = v.at(to, v.item(into, piece))
            v.store(build.fadd(v.load(place), build.load(total)), place)

    def typed(_: Any, to: Any, into: Any, source: Any, among: Any, offsets: Any, factors: Any, n: Any) -> Any:
        return types.void(to, into, source, among, offsets, factors, n), _generator(write, lanes)

    return intrinsic(typed)


@intrinsic  # type: ignore[untyped-decorator]
def largest(_: Any, out: Any, where: Any, image: Any, step: Any, window: Any, count: Any) -> Any:
    """For eight lanes l, the largest image[p·step + l] among the window's pixels p, and that p.

    As in torch, the first of equal values counts, but the last NaN.
    """

    def write(v: _Vectors, out: Any, where: Any, image: Any, step: Any, window: Any, count: Any) -> None:
        build = v.build

        def read(index: Any) -> tuple[Any, Any]:
            pixel = v.item(window, index)
            return v.load(image, build.mul(pixel, step)), v.repeat(build.trunc(pixel, LANE))

        best, chosen = map(v.variable, read(0))
        with cgutils.for_range(build, count, WORD(1)) as loop:
            value, pixel = read(loop.index)
            larger = build.fcmp_ordered(">", value, build.load(best))
            taken = build.or_(larger, build.fcmp_unordered("uno", value, value))
            build.store(build.select(taken, value, build.load(best)), best)
            build.store(build.select(taken, pixel, build.load(chosen)), chosen)
        v.store(build.load(best), out)
        v.store(build.load(chosen), where)

    return types.void(out, where, image, step, window, count), _generator(write, 8)
