"""The inner loops of the convolution kernels, in LLVM's terms, so that their sums stay in registers.

LLVM splits a vector of `lanes` floats into whatever registers the processor has. Tables hold offsets into
the flat data of an array, and nothing here checks them.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from waflnet.core.training.vectors import LANE, WORD, Vectors, data_of


def instructions(write: Callable[..., None], lanes: int) -> Any:
    """A function for compiled code. In its place, `write` is given `Vectors` and the call's arguments."""

    def generate(context: Any, build: Any, signature: Any, values: Any) -> None:
        pairs = zip(signature.args[0], cgutils.unpack_tuple(build, values[0]), strict=True)
        write(
            Vectors(build, lanes),
            *(data_of(context, build, k, v) if isinstance(k, types.Array) else v for k, v in pairs),
        )

    return intrinsic(lambda _, *arguments: (types.void(types.StarArgTuple.from_types(arguments)), generate))


def multiply(height: int, lanes: int) -> Any:
    """out[r·step + l] = start[l] + Σₜ a[rows[r] + terms[t]]·b[t, l], for `height` rows r."""

    def write(v: Vectors, out: Any, step: Any, start: Any, *factors: Any) -> None:
        build, (a, rows, terms, count, b) = v.build, factors
        totals = [v.variable(v.load(start)) for _ in range(height)]
        corners = [v.at(a, v.item(rows, row)) for row in range(height)]
        with cgutils.for_range(build, count) as term:
            offset, right = v.item(terms, term.index), v.load(b, build.mul(term.index, WORD(lanes)))
            for total, corner in zip(totals, corners, strict=True):
                build.store(v.multiply_add(v.repeat(v.item(corner, offset)), right, build.load(total)), total)
        for row, total in enumerate(totals):
            v.store(build.load(total), out, build.mul(step, WORD(row)))

    return instructions(write, lanes)


def exchange(pieces: int, lanes: int) -> Any:
    """For the patches that start at `offsets`, in so many pieces of so many lanes, one of two things.

    It gathers each patch, times its factor, into the row. Or it adds the row, times the factor, to each.
    """

    def write(v: Vectors, gathers: Any, row: Any, image: Any, places: Any, *entries: Any) -> None:
        build, (offsets, factors, count) = v.build, entries
        totals = [v.variable(v.load(row, piece * lanes)) for piece in range(pieces)]
        starts = [v.at(image, v.item(places, piece)) for piece in range(pieces)]
        with build.if_else(gathers) as branches:
            for gathering, branch in zip((True, False), branches, strict=True):
                with branch:
                    with cgutils.for_range(build, count) as entry:
                        offset, factor = v.item(offsets, entry.index), v.repeat(v.item(factors, entry.index))
                        for total, start in zip(totals, starts, strict=True):
                            own, seen = build.load(total), v.load(start, offset)
                            if gathering:
                                build.store(v.multiply_add(factor, seen, own), total)
                            else:
                                v.store(v.multiply_add(factor, own, seen), start, offset)
                    for piece, total in enumerate(totals if gathering else ()):
                        v.store(build.load(total), row, piece * lanes)

    return instructions(write, lanes)


def _largest(v: Vectors, out: Any, where: Any, image: Any, step: Any, window: Any, *rest: Any) -> None:
    """For each lane l, the largest image[p·step + l] among the window's pixels p, and that p.

    As in torch, the first of equal values counts, but the last NaN. Where a ReLU is off, p is −1.
    """
    build, (count, relu) = v.build, rest
    best = v.variable(v.repeat(build.select(relu, ir.FloatType()(0), ir.FloatType()(-math.inf))))
    chosen = v.variable(v.repeat(build.select(relu, LANE(-1), build.trunc(v.item(window), LANE))))
    with cgutils.for_range(build, count) as loop:
        pixel = v.item(window, loop.index)
        value = v.load(image, build.mul(pixel, step))
        larger = build.fcmp_ordered(">", value, build.load(best))
        taken = build.or_(larger, build.fcmp_unordered("uno", value, value))
        build.store(build.select(taken, value, build.load(best)), best)
        build.store(build.select(taken, v.repeat(build.trunc(pixel, LANE)), build.load(chosen)), chosen)
    v.store(build.load(best), out)
    v.store(build.load(chosen), where)


largest, largest_wide = instructions(_largest, 8), instructions(_largest, 16)
