"""Batches as torch's collation makes them: tensors in tuples, lists and mappings."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np

from waflnet.core.data.form import Array, Places
from waflnet.core.errors import InputError, suggest

#: What a target is called, unless `data.label` names it.
LABEL_NAMES = ("label", "labels", "target", "y")
#: torch's `ignore_index`.
IGNORED = -100
#: Pixels that `crop` adds on each side before it cuts the image's size out again.
CROP_MARGIN = 4


def place_of_target(batch: Any, label: int | str | None) -> int | str | None:
    """A pair's second item, or the item that `label` or else one of the usual names points to."""
    if isinstance(batch, Mapping):
        if label is not None and label not in batch:
            raise InputError(f"label: the samples have no key {label!r}. {suggest(label, map(str, batch))}")
        usual = [key for key in batch if str(key).lower() in LABEL_NAMES]
        return label if label is not None else usual[0] if len(usual) == 1 else None
    count = len(batch) if isinstance(batch, tuple | list) else 0
    if label is None:
        return 1 if count == 2 else None
    if not isinstance(label, int) or not -count <= label < count:
        raise InputError(f"label: {label!r} is no position in a sample of {count} items, counted from 0")
    return label % count


def split(batch: Any, label: int | str | None = None) -> tuple[Any, Any]:
    """The inputs, unwrapped if there is just one, and the target or None."""
    place = place_of_target(batch, label)
    target = None if place is None else batch[place]
    if isinstance(batch, Mapping):
        named = {key: value for key, value in batch.items() if key != place}
        return next(iter(named.values())) if len(named) == 1 else named, target
    if not isinstance(batch, tuple | list):
        return batch, None
    rest = [value for index, value in enumerate(batch) if index != place]
    inputs = rest[0] if len(rest) == 1 else rest
    return tuple(inputs) if isinstance(inputs, list) else inputs, target


def places_in(batch: Any, label: int | str | None) -> Places | None:
    """Of the input and the target, if a batch has just those two, but is not `(x, y)`."""
    if (place := place_of_target(batch, label)) is None or len(batch) != 2:
        return None
    if isinstance(batch, Mapping):
        return next(key for key in batch if key != place), place
    return (1, 0) if place == 0 else None


def paired(x: Any, y: Any, places: Places | None) -> Any:
    if places is None:
        return x, y
    return (y, x) if places == (1, 0) else dict(zip(places, (x, y), strict=True))


def rejoined(batch: Any, label: int | str | None, x: Any, target: Any) -> Any:
    """The batch with another target, and another lone input unless `x` is None."""
    if not isinstance(batch, Mapping | tuple | list):
        return batch if x is None else x
    place, keys = (
        place_of_target(batch, label),
        iter(batch if isinstance(batch, Mapping) else range(len(batch))),
    )
    return each_item(batch, lambda item: target if next(keys) == place else item if x is None else x)


def each_item(batch: Any, change: Callable[[Any], Any]) -> Any:
    """A container of the same type, with its items changed."""
    if isinstance(batch, Mapping):
        items = {key: change(value) for key, value in batch.items()}
        if not hasattr(same := copy(batch), "update"):
            return items
        same.update(items)
        return same
    changed = [change(value) for value in batch]
    return type(batch)(*changed) if hasattr(batch, "_fields") else type(batch)(changed)


def mapped(batch: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to all that is no container."""
    if isinstance(batch, Mapping | tuple | list):
        return each_item(batch, lambda item: mapped(item, change))
    return change(batch)


def leaves(batch: Any) -> Iterator[Any]:
    if isinstance(batch, Mapping | tuple | list):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from leaves(item)
    else:
        yield batch


def as_array(value: Any) -> Array:
    import torch

    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def scaled(x: Array) -> Array:
    """Stored inputs as the model sees them."""
    return np.divide(x, np.float32(255), dtype=np.float32) if x.dtype == np.uint8 else x


def augment(images: Any, steps: tuple[str, ...], black: tuple[float, ...]) -> None:
    """In place, with the draws of torchvision's RandomCrop(size, padding=4) and RandomHorizontalFlip()."""
    import torch

    pixels, shifts, (height, width) = images.numpy(), 2 * CROP_MARGIN + 1, images.shape[-2:]
    canvas = np.empty((images.shape[1], height + 2 * CROP_MARGIN, width + 2 * CROP_MARGIN), pixels.dtype)
    canvas[:] = np.reshape(black, (-1, 1, 1))
    middle = canvas[:, CROP_MARGIN:-CROP_MARGIN, CROP_MARGIN:-CROP_MARGIN]
    # All are drawn at once. Of a number from the generator, `randint` keeps a remainder, and `rand` 24 bits.
    draws = iter(torch.randint(shifts << 24, (len(images) * (len(steps) + steps.count("crop")),)).tolist())
    for image in pixels:
        for step in steps:
            if step == "crop":
                top, left, middle[:] = next(draws) % shifts, next(draws) % shifts, image
                image[:] = canvas[:, top : top + height, left : left + width]
            elif next(draws) % 2**24 < 2**23:
                image[:] = image[..., ::-1]


def token_batch(ids: Any, pad: int, labels: Any) -> dict[str, Any]:
    """As Hugging Face's models take it. Without labels, a text is its own target."""
    padding = ids < 0
    return {
        "input_ids": ids.masked_fill(padding, pad),
        "attention_mask": (~padding).long(),
        "labels": ids.masked_fill(padding, IGNORED) if labels is None else labels,
    }
