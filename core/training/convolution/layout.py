"""Marks the images that have their channels last although, as the model is written, they would not."""

from typing import Any

import torch
from torch import Tensor

from waflnet.core.data.store import Array

LAST = torch.channels_last
_KEY = "_rearranged"


def last(tensor: Tensor) -> Array:
    """A view with the channels as its last axis."""
    return tensor.numpy(force=True).transpose(0, 2, 3, 1)


def pixels(image: Tensor) -> Array:
    """(images, pixels, channels), which is a view if the channels are last."""
    return last(image.contiguous(memory_format=LAST)).reshape(len(image), -1, image.shape[1])


def mark(image: Tensor, rearranged: bool = True) -> Tensor:
    vars(image)[_KEY] = rearranged
    return image


def is_marked(image: Any) -> bool:
    return type(image) is Tensor and vars(image).get(_KEY, False)


def restore(image: Tensor) -> Tensor:
    """In place, so that it stays the same tensor to autograd and to every variable that holds it."""
    if vars(image).pop(_KEY, False):
        image.data = image.detach().to(memory_format=torch.contiguous_format)
    return image


def mark_convolved(image: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """As written, torch answers with the channels last if the input or the weight has them last."""
    return mark(image, not (_has_last(x) or _has_last(weight)))


def _has_last(tensor: Tensor) -> bool:
    if is_marked(tensor) or tensor.stride(1) > tensor.stride(3) > 0:
        return False
    return torch._prims_common.suggest_memory_format(tensor) is LAST
