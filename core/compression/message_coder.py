"""One message's tensors in their compressed form, and back. It remembers nothing."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from waflnet.core.algorithm import EXTRA, split_extras
from waflnet.core.compression.base import Compressor, Shapes
from waflnet.core.compression.quantize import Quantize
from waflnet.core.errors import InputError
from waflnet.core.flat_state import describe
from waflnet.core.layout import Layout, State, is_finite
from waflnet.core.seeds import global_seed
from waflnet.core.transport.codec import DTYPES, NO_REFERENCE, Coding, Malformed, Message

#: A tensor with fewer values travels as it is: little could be saved, and it may be a count or a weight.
SMALL = 256
#: On the wire, these mark what the compressor made and what travels as it is.
PACKED, EXACT = "#", "="


@dataclass
class Packed:
    #: What goes on the wire.
    tensors: State
    #: The header, for a link whose other direction has no reference.
    coding: Coding
    #: What the receiver will make of the compressed tensors.
    decoded: State


class MessageCoder:
    def __init__(self, compressor: Compressor, module: nn.Module, local: Sequence[str] = ()) -> None:
        """`local` names the layers that never travel."""
        self.compressor, self._first = compressor, Quantize(compressor.first_bits)
        self._layout = layout = Layout(module, local)
        self._model = layout.tensors(torch.empty(layout.size, device="meta"))
        # Buffers stay exact: running statistics span orders of magnitude, and a variance must not become 0.
        parameters = {n for n, t in module.state_dict(keep_vars=True).items() if isinstance(t, nn.Parameter)}
        self._weights = {n: t for n, t in self._model.items() if n in parameters and t.numel() >= SMALL}
        #: How many values a header may declare for an algorithm's tensors, and so make the receiver allocate.
        self._room = 4 * layout.size + 2**18

    def fits(self, tensors: State) -> bool:
        """Otherwise they travel as they are, for the receiver's consistency filter to judge."""
        model, extras = split_extras(tensors)
        real = [tensor for tensor in extras.values() if tensor.is_floating_point()]
        if self._layout.misfit(model) or sum(tensor.numel() for tensor in real) > self._room:
            return False
        return all(map(is_finite, real))

    def lossy(self, tensors: State) -> dict[str, Tensor]:
        """Copies of those that are compressed, in at least float32."""
        names = [*self._weights]
        names += [name for name, t in tensors.items() if _is_large_extra(name, t.dtype, t.numel())]
        return {name: _widened(tensors[name]) for name in names}

    def pack(self, tensors: State, differences: State, base: str, seed: int) -> Packed | None:
        """The `differences` are from the reference named `base`. None if they overflow."""
        compressor = self._first if base == NO_REFERENCE else self.compressor
        given = {name: tensor.to(torch.float32, copy=True) for name, tensor in differences.items()}
        if not all(map(is_finite, given.values())):
            return None
        shapes = {name: tensor.shape for name, tensor in given.items()}
        with global_seed(seed), torch.no_grad():
            parts = _checked_parts(compressor, compressor.compress(given)) if given else {}
        decoded = _decompress(compressor, parts, shapes)
        wire = {PACKED + name: part for name, part in parts.items()}
        wire |= {EXACT + name: tensor for name, tensor in tensors.items() if name not in given}
        extras = describe({name: tensors[name] for name in given if name not in self._weights})
        return Packed(wire, Coding(True, base, NO_REFERENCE, extras), decoded)

    def unpack(self, wire: State, coding: Coding) -> tuple[State, State, dict[str, torch.dtype]]:
        """The exact tensors, the differences, and the dtypes that those tensors had. The input is hostile."""
        shapes = {name: tensor.shape for name, tensor in self._weights.items()}
        dtypes = {name: tensor.dtype for name, tensor in self._weights.items()}
        room = self._room
        for name, dtype, shape in coding.extras:
            room -= (count := math.prod(shape))
            if dtype not in DTYPES or name in shapes or not _is_large_extra(name, DTYPES[dtype], count):
                raise Malformed("it declares a tensor that is never compressed, or one twice")
            if room < 0:
                raise Malformed("it declares more values than an algorithm may send")
            shapes[name], dtypes[name] = torch.Size(shape), DTYPES[dtype]
        parts, exact = ({n[1:]: t for n, t in wire.items() if n[:1] == mark} for mark in (PACKED, EXACT))
        if len(parts) + len(exact) != len(wire) or exact.keys() & shapes.keys():
            raise Malformed("a tensor is neither compressed nor exact, or both")
        compressor = self._first if coding.base == NO_REFERENCE else self.compressor
        try:
            return exact, _decompress(compressor, parts, shapes), dtypes
        except Exception as error:  # a user's compressor may raise anything on a peer's bytes
            raise Malformed(f"it cannot be decompressed: {error!s:.200}") from None

    def specimen(self, extras: State, first: bool) -> Message:
        """A message of the size that a link's first one has, or its later ones, without any model at hand.

        A built-in kind's size does not depend on the values. A user's is measured on these, which are normal.
        """
        generator = torch.Generator().manual_seed(0)
        like = {**self._model, **{EXTRA + name: tensor for name, tensor in extras.items()}}
        tensors = {name: torch.randn(t.shape, generator=generator).to(t.dtype) for name, t in like.items()}
        packed = self.pack(tensors, given := self.lossy(tensors), NO_REFERENCE if first else "f" * 16, 0)
        assert packed
        if not _energy(packed.decoded[name] - given[name] for name in given) <= _energy(given.values()):
            raise InputError(
                f"{type(self.compressor).__name__}'s error is larger than its input, so the errors that are "
                "sent later would grow without bound. Scale down what it decompresses: "
                "an unbiased compressor with the variance ω·‖x‖² by 1/(1 + ω)"
            )
        return Message("model", 0, packed.tensors, coding=packed.coding)


def _energy(tensors: Iterable[Tensor]) -> float:
    return sum(tensor.square().sum().item() for tensor in tensors)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32), copy=True)


def _is_large_extra(name: str, dtype: torch.dtype, count: int) -> bool:
    return name.startswith(EXTRA) and dtype.is_floating_point and count >= SMALL


def _checked_parts(compressor: Compressor, parts: State) -> State:
    if not isinstance(parts, dict) or not all(
        isinstance(name, str) and isinstance(part, Tensor) and part.dtype in DTYPES.values()
        for name, part in parts.items()
    ):
        name = type(compressor).__name__
        raise ValueError(f"{name}.compress must return a dict of tensors by name, in {', '.join(DTYPES)}")
    return {name: part.detach().cpu().contiguous() for name, part in parts.items()}


def _decompress(compressor: Compressor, parts: State, shapes: Shapes) -> State:
    """It gets copies, since a reference's tag is a digest of the parts as they were sent."""
    tensors = compressor.decompress({n: part.clone() for n, part in parts.items()}, shapes) if shapes else {}
    for name, shape in shapes.items():
        if not isinstance(tensor := tensors.get(name), Tensor) or tensor.shape != shape:
            raise ValueError(f"{type(compressor).__name__}.decompress must give {name} of {tuple(shape)}")
    return {name: tensors[name].detach().to("cpu", torch.float32) for name in shapes}
