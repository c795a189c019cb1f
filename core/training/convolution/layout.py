"""Marks the images that have their channels last although, as the model is written, they would not."""

from typing import Any

import torch
from torch import Tensor

from waflnet.core.data.store import Array

LAST = torch.channels_last
_KEY = "_rearranged"


def new_image(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=LAST)


def last(tensor: Tensor) -> Array:
    """A view with the channels as its last axis."""
    return tensor.numpy(force=torch.is_grad_enabled()).transpose(0, 2, 3, 1)


def pixels(image: Tensor) -> Array:
    """(images, pixels, channels), which is a view if the channels are last."""
    count, channels, height, width = image.shape
    return last(image.contiguous(memory_format=LAST)).reshape(count, height * width, channels)


def mark(image: Tensor, *sources: Tensor) -> Tensor:
    """As written, torch answers with the channels last if one of an operation's sources has them last."""
    vars(image)[_KEY] = not any(map(_has_last, sources))
    return image


def unmark(image: Tensor) -> bool:
    return bool(vars(image).pop(_KEY, False))


def is_marked(image: Any) -> bool:
    return type(image) is Tensor and vars(image).get(_KEY, False)


def restore(image: Tensor) -> Tensor:
    """In place, so that it stays the same tensor to autograd and to every variable that holds it."""
    if unmark(image):
        image.data = image.detach().to(memory_format=torch.contiguous_format)
    return image


def _has_last(tensor: Tensor) -> bool:
    _, channel, _, pixel = tensor.stride()
    if channel > pixel > 0 or is_marked(tensor):
        return False
    return torch._prims_common.suggest_memory_format(tensor) is LAST
