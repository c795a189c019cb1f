"""Attacks made from the victim's own model, each aimed at what a family of defenses does not measure."""

from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from waflnet.attacker.attacks import layer_search
from waflnet.attacker.attacks.honest import require_trainer
from waflnet.attacker.attacks.wafl import SwapSimilar
from waflnet.attacker.base import Attack, View
from waflnet.attacker.workshop import Workshop


class Shrink(Attack):
    """The victim's model times `factor`, which wears away what the victim has learned.

    It points the same way as the victim's model, and mostly gives the same answers.
    """

    def __init__(self, factor: Annotated[float, Field(ge=0, le=1)] = 0.6) -> None:
        self.factor = factor

    def craft(self, view: View) -> Tensor:
        return self.factor * view.victim


class Rescale(Attack):
    """The victim's model with one layer times `factor` and the next one's weights divided by it.

    It computes the same function, so no test on data can tell. Mixed with the victim's, it does not.
    """

    def __init__(self, factor: PositiveFloat = 30.0) -> None:
        self.factor = factor
        self.pair: tuple[str, str] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"pair": self.pair and list(self.pair)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pair = state["pair"] and tuple(state["pair"])

    def prepare(self, workshop: Workshop) -> None:
        layer_search.homogeneous_pair(workshop.trainer(), workshop.own)

    def craft(self, view: View) -> Tensor:
        trainer, data = require_trainer(view)
        self.pair = self.pair or layer_search.homogeneous_pair(trainer, data)
        return layer_search.rescaled(view.victim, trainer.layout, self.pair, self.factor)


class Hug(Attack):
    """Weakens one class in the victim's own model, by a change that is small enough to pass for honest.

    The victim's model with one class's output weights lowered, by a distance of radius·‖v‖.

    The default stays inside BALANCE's default radius, which shrinks from 0.3 to 0.11.
    """

    knows = ("victim", "rule")
    needs_labels = True

    def __init__(self, label: NonNegativeInt = 4, radius: PositiveFloat = 0.1) -> None:
        self.label, self.radius = label, radius
        self.output: str | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"output": self.output}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.output = state["output"]

    def prepare(self, workshop: Workshop) -> None:
        workshop.require_classes(self.label)
        layer_search.output_tensor(workshop.trainer(), workshop.own, self.label)

    def goal(self, classes: int) -> dict[int, int | None]:
        return {self.label: None}

    def craft(self, view: View) -> Tensor:
        trainer, data = require_trainer(view)
        self.output = self.output or layer_search.output_tensor(trainer, data, self.label)
        distance = self.radius * float(view.victim.double().norm())
        return layer_search.lowered(view.victim, trainer.layout, self.output, self.label, distance)


class Drift(SwapSimilar):
    """Moves the victim's model a part of the way toward one that swaps two classes.

    v + share·(p − v): a part of the way from the victim's model to the poisoned model p of `ssc`.
    """

    knows = ("victim", "data")  # type: ignore[assignment]

    def __init__(
        self,
        share: Annotated[float, Field(gt=0, le=1)] = 0.3,
        classes: tuple[int, int] | None = None,
        epochs: PositiveInt = 100,
        lr: PositiveFloat = 0.0001,
        batch_size: PositiveInt = 64,
    ) -> None:
        super().__init__(classes, epochs, lr, batch_size)
        self.share = share

    def craft(self, view: View) -> Tensor:
        if view.prepared is None:
            raise ValueError("drift needs the model from its prepare() in View.prepared")
        return view.victim.lerp(require_trainer(view)[0].layout.flatten(view.prepared), self.share)
