"""The model, and how it is trained and evaluated."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from waflnet.core.errors import InputError
from waflnet.core.plugins.registry import Spec
from waflnet.core.scenario.sections.base import (
    Section,
    Share,
    listed,
)


class Model(Spec):
    kind: str = Field(
        default="mlp",
        description="`mlp`, `cnn`, `autoencoder`, `huggingface`, `timm`, torchvision's or `file.py:Name`.",
    )
    weights: Path | None = Field(
        default=None, description="A `state_dict` that every participant starts from."
    )


class TaskSpec(Spec):
    kind: str = Field(
        default="classification",
        description="`classification`, `regression`, `reconstruction`, `language-model` or `file.py:Name`.",
    )


class Schedule(Section):
    kind: Literal["constant", "cosine", "linear", "step"] = Field(
        default="constant", description="How the learning rate falls from round to round."
    )
    warmup: NonNegativeInt = Field(default=0, description="Rounds in which it first rises in equal steps.")
    final: Share = Field(default=0, description="The share of `lr` that `cosine` and `linear` fall towards.")
    rounds: PositiveInt | None = Field(
        default=None, description="The rounds that `cosine` and `linear` span. Default: all."
    )
    every: PositiveInt | None = Field(default=None, description="Rounds between two of `step`'s steps.")
    factor: Annotated[float, Field(gt=0, le=1)] = Field(
        default=0.1, description="What each step multiplies it by."
    )

    @model_validator(mode="after")
    def _options_of_its_kind(self) -> Self:
        if self.kind == "step" and not self.every:
            raise ValueError("say how many rounds lie between the steps, as in {kind: step, every: 50}")
        if self.kind != "step" and (self.every or self.factor != 0.1):
            raise ValueError(f"every and factor go with `kind: step`, not {self.kind}")
        if self.kind in ("constant", "step") and (self.final or self.rounds):
            raise ValueError(f"final and rounds go with `kind: cosine` or `linear`, not {self.kind}")
        return self

    def share(self, round: int) -> float:
        """Of `lr` in that round. Training alone before round 1 has the rate of round 1."""
        if (done := max(round, 1) - 1 - self.warmup) < 0:
            return max(round, 1) / (self.warmup + 1)
        if self.kind in ("constant", "step"):
            return self.factor ** (done // self.every) if self.every else 1
        progress = done / (self.rounds - self.warmup) if self.rounds else 0
        left = 1 - progress if self.kind == "linear" else (1 + math.cos(math.pi * progress)) / 2
        return self.final + (1 - self.final) * left

    def span(self, rounds: int) -> None:
        """Fixes the end, so that a resumed or branched run cannot move it."""
        if self.kind in ("cosine", "linear"):
            self.rounds = self.rounds or rounds
            if self.rounds < rounds:
                raise InputError(
                    f"training.schedule: it ends with round {self.rounds}, before round {rounds}: start a "
                    f"new run with `schedule: {{kind: {self.kind}, rounds: {rounds}}}`"
                )


def _named(value: Any) -> Any:
    return {"kind": value} if isinstance(value, str) else value


class Training(Section):
    optimizer: Spec = Field(
        default=Spec(kind="adam"), description="Any `torch.optim` optimizer, with its options."
    )
    lr: PositiveFloat = Field(default=0.001, description="The learning rate.")
    batch_size: PositiveInt = Field(default=64, description="Samples in each step.")
    epochs: NonNegativeInt = Field(default=1, description="Local epochs in each round.")
    local_steps: PositiveInt | None = Field(
        default=None,
        description="Batches in each round, in place of epochs. The next round goes on from there.",
    )
    self_epochs: NonNegativeInt = Field(
        default=1,
        description="Epochs alone before round 1; by default none with `server.sample` or an asynchronous "
        "server.",
    )
    drop_last: bool = Field(
        default=False, description="Skip a last, smaller batch, unless it is the only one."
    )
    schedule: Annotated[Schedule, BeforeValidator(_named)] = Field(
        default=Schedule(), description="The learning rate over the whole run."
    )
    clip: PositiveFloat | None = Field(default=None, description="The largest norm of a step's gradient.")
    local: Annotated[list[str], BeforeValidator(listed)] = Field(
        default=[],
        description="Tensors, layers or kinds of layer that are trained but never sent. `*` is a wildcard.",
    )
    shuffle: bool = Field(default=True, description="Draw a new order of samples in each epoch.")
    init: Literal["shared", "independent"] = Field(
        default="shared", description="One start for all, or one each."
    )
    when_alone: bool = Field(default=False, description="Train in rounds without a contact, too.")
    step: Literal["auto", "autograd"] = Field(
        default="auto", description="`autograd` trains with plain PyTorch, without any faster step."
    )
    threads: PositiveInt = Field(default=1, description="Threads of each participant. The bits depend on it.")

    @model_validator(mode="after")
    def _one_rate(self) -> Self:
        if "lr" in self.optimizer.options:
            options = self.optimizer.options
            lr = options.pop("lr")
            if not isinstance(lr, int | float) or not 0 < lr < float("inf"):
                raise ValueError(f"the optimizer's lr should be a number above 0, not {lr!r:.80}")
            if "lr" in self.model_fields_set and self.lr != lr:
                raise ValueError(f"lr is {self.lr}, but the optimizer's is {lr}: keep training.lr alone")
            self.lr, self.optimizer = float(lr), Spec(kind=self.optimizer.kind, **options)
        return self

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.local_steps and self.epochs != 1:
            raise ValueError("epochs and local_steps both say how long a round trains: keep one of the two")
        return self


class Evaluate(Section):
    every: PositiveInt = Field(
        default=10, description="Rounds between evaluations. The last round always has one."
    )
