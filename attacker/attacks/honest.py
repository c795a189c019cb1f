"""What honest senders do, as far as an attacker can tell. An update is a model minus the victim's."""

import torch
from torch import Tensor

from waflnet.attacker.base import View
from waflnet.core.data.store import Samples
from waflnet.core.seeds import rng
from waflnet.core.training.trainer import Trainer
from waflnet.defense.common.geometry import stacked

#: Colluders estimate this many honest models at most, since each of them has to train all the estimates.
MOST_ESTIMATES = 8


def require_trainer(view: View) -> tuple[Trainer, Samples]:
    if view.trainer is None or view.data is None:
        raise ValueError("this attack trains or tests models: give the View a trainer and data")
    return view.trainer, view.data


def round_samples(view: View) -> Samples:
    """What it trains on now. A colluder draws its own number from the pool, so as to take no more steps."""
    _, data = require_trainer(view)
    return data[view.rng.permutation(len(data))[: view.samples]] if 0 < view.samples < len(data) else data


def trained(view: View, samples: Samples | None = None, epochs: int | None = None) -> Tensor:
    """The victim's model after one more round of training."""
    trainer, _ = require_trainer(view)
    samples, epochs = samples or round_samples(view), epochs or max(1, trainer.training.epochs)
    return trainer.try_out(view.victim, samples, epochs, int(view.rng.integers(2**62)))


def honest_model(view: View) -> Tensor:
    """What this attacker would send if it were honest."""
    return trained(view) if view.own is None else view.own


def honest_models(view: View) -> list[Tensor]:
    """Those that it has heard. For each other sender, colluders train the victim's model on one's samples.

    All of them come to the same estimates.
    """
    unheard = min(view.senders - view.attackers - len(view.honest), MOST_ESTIMATES)
    if unheard < 1 or not view.shares:
        return [*view.honest]
    trainer, _ = require_trainer(view)
    epochs, chosen = max(1, trainer.training.epochs), rng(view.shared_seed).permutation(len(view.shares))
    return [*view.honest] + [
        trainer.try_out(view.victim, view.shares[each], epochs, view.shared_seed, each)
        for each in chosen[:unheard].tolist()
    ]


def honest_updates(view: View, at_least: int = 2) -> Tensor:
    """The honest part of what the victim aggregates, one update a row.

    A node aggregates its own model too, whose update is zero. If the links deliver too few for a mean
    and a spread, the attacker adds honest models of its own making.
    """
    models = [view.victim] * (not view.at_server) + honest_models(view)
    if len(models) < at_least:
        models.append(honest_model(view))
    while len(models) < at_least:
        models.append(trained(view))
    return stacked(models).sub_(view.victim)


def deviation(updates: Tensor) -> Tensor:
    """`updates.std(0)`, which torch computes one coordinate at a time. Like torch, it sums in float64."""
    blocks = (block.double() for block in updates.split(2**16 // len(updates) + 1, dim=1))
    squares = torch.cat([(block - block.mean(0)).square_().sum(0) for block in blocks])
    return squares.div_(len(updates) - 1).sqrt_().to(updates.dtype)


def pool_size(view: View) -> int:
    """How many models the victim's aggregate is made of."""
    return view.senders + (not view.at_server)
