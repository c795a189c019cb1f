"""Named tensors that lie one after the other in one vector, so that they can be handled in one step."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

from torch import Tensor

#: Each tensor's name, dtype and shape.
Description = tuple[tuple[str, str, tuple[int, ...]], ...]


class FlatState(Mapping[str, Tensor]):
    """The tensors are views of the vector, and are made only if somebody asks for one."""

    def __init__(self, vector: Tensor, description: Description) -> None:
        self.vector, self.description = vector, description

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _, _ in self.description)

    def __len__(self) -> int:
        return len(self.description)

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        parts = self.vector.split_with_sizes([math.prod(shape) for _, _, shape in self.description])
        return {name: t.view(shape) for t, (name, _, shape) in zip(parts, self.description, strict=True)}


def describe(state: Mapping[str, Tensor]) -> Description:
    if isinstance(state, FlatState):
        return state.description
    return tuple((name, str(t.dtype).removeprefix("torch."), tuple(t.shape)) for name, t in state.items())
