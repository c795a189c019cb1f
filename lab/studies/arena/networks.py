"""The arena's models with normalization layers, which the built-in `mlp` and `cnn` lack."""

import math

from torch import nn


def normalized_mlp(shape: list[int], outputs: int, hidden: int, batch_norm: bool) -> nn.Module:
    norm = nn.BatchNorm1d(hidden) if batch_norm else nn.LayerNorm(hidden)
    first, last = nn.Linear(math.prod(shape), hidden), nn.Linear(hidden, outputs)
    return nn.Sequential(nn.Flatten(), first, norm, nn.ReLU(), last)


def normalized_cnn(shape: list[int], outputs: int, hidden: int, batch_norm: bool) -> nn.Module:
    channels, height, width = shape
    norm = nn.BatchNorm2d(8) if batch_norm else nn.GroupNorm(2, 8)
    features = nn.Conv2d(channels, 8, 4, stride=2, padding=1), norm, nn.ReLU(), nn.Flatten()
    first, last = nn.Linear(8 * (height // 2) * (width // 2), hidden), nn.Linear(hidden, outputs)
    return nn.Sequential(*features, first, nn.ReLU(), last)
