"""The tensors of a model that are not in its vector: counters, masks and frozen weights."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn

from waflnet.core.files import cache_folder
from waflnet.core.layout import Layout, State
from waflnet.core.libc import release_freed_memory

#: The frozen weights that a host's participants may hold as copies of their own while they start.
STARTING_BYTES = 2**29


def frozen_tensors(module: nn.Module) -> dict[str, Tensor]:
    """What a run stores once."""
    layout = Layout(module)
    return {name: layout.template[name] for name in layout.frozen}


def turn_to_build(file: Path, index: int) -> AbstractContextManager[object]:
    """A new model has its own frozen weights until `share_frozen`, so only a few are built at a time."""
    if not file.exists():
        return nullcontext()
    from filelock import FileLock

    return FileLock(
        cache_folder() / "locks" / f"build-{index % max(1, STARTING_BYTES // file.stat().st_size)}"
    )


def share_frozen(module: nn.Module, file: Path, shared_start: bool) -> State:
    """Swaps frozen weights for those in the file, which all processes of a host map only once.

    Without a shared start, a participant keeps those that differ.
    The mapping is copy-on-write, so a model may still change them. The result is a second one, as stored.
    """
    mapped, stored = (torch.load(file, weights_only=True, mmap=True) for _ in range(2))
    for name, own in module.state_dict(keep_vars=True).items():
        if name in mapped and (shared_start or _same(own, stored[name])):
            own.data = mapped[name].to(own.device)
    release_freed_memory()
    return dict(stored)


def local_tensors(module: nn.Module, layout: Layout, stored: State) -> dict[str, Tensor]:
    """Without those that are still as the run has stored them."""
    state = dict(module.named_buffers()) | module.state_dict()  # some buffers are in no state_dict
    return {
        name: tensor.detach()
        for name, tensor in state.items()
        if name not in layout.slices and not (name in stored and _same(tensor, stored[name]))
    }


def set_local_tensors(module: nn.Module, tensors: State) -> None:
    for name, tensor in tensors.items():
        owner, _, key = name.rpartition(".")
        part = module.get_submodule(owner)
        if (own := getattr(part, key, None)) is None or own.shape != tensor.shape:  # a cache that has grown
            part.register_buffer(key, tensor.to(next(module.parameters()).device), persistent=False)
        elif not _same(own, tensor):  # writing would copy a shared page
            own.detach().copy_(tensor)


def _same(own: Tensor, other: Tensor) -> bool:
    return own.dtype == other.dtype and not own.is_sparse and torch.equal(own.detach().cpu(), other.cpu())
