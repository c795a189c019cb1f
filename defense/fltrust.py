"""Cao, Fang, Liu and Gong, "FLTrust" (2021)."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from waflnet.defense.base import Context, Verdict
from waflnet.defense.common.geometry import blend, lengths, products
from waflnet.defense.common.selection import Selection, require_samples, require_trainer

#: Sample counts come from the clients, who must not be able to keep the server training for ever.
MOST_PASSES = 100


class FLTrust(Selection):
    """Updates u weighted by max(0, cos(u, u₀)) and scaled to ‖u₀‖, where the receiver trains u₀ itself.

    ‖u₀‖ sets the pace of learning, so by default u₀ takes about as many steps as the median client.
    """

    uses_samples = True

    def __init__(self, epochs: PositiveInt | None = None) -> None:
        self.epochs = epochs

    def check(self, senders: int, at_server: bool, samples: int) -> None:
        require_samples("fltrust", samples, at_server)

    def decide(self, models: Tensor, context: Context) -> tuple[list[Verdict], Tensor]:
        root = self._root_update(context)
        norms, pace = lengths(models, context.own), root.norm()
        cosines = (products(models, context.own, root) / (norms * pace)).nan_to_num_(0, 0, 0)
        verdicts = [
            Verdict(c > 0, f"fltrust: cosine {c:.4g} is {'' if c > 0 else 'not '}positive", c, 0.0)
            for c in cosines.tolist()
        ]
        weights = torch.where(cosines > 0, cosines / cosines.clamp(min=0).sum() * pace / norms, 0)
        context.influence = weights
        return verdicts, blend(weights, models, context.own)

    def _root_update(self, context: Context) -> Tensor:
        trainer, data = require_trainer("fltrust", context)
        share = len(data) if context.weights is None else float(context.weights.median())
        passes = min(max(1, round(share / len(data))), MOST_PASSES)
        if trainer.training.local_steps:  # these stand in for an epoch, however many samples there are
            passes = 1
        epochs = self.epochs or passes * max(1, trainer.training.epochs)
        trained = trainer.try_out(context.own, data, epochs, int(context.rng.integers(2**62)))
        return trained.double() - context.own
