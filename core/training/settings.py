"""Which step trains a run's model. It is part of the plan, so nothing here needs torch."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, Field, PositiveFloat

Fraction = Annotated[float, Field(ge=0, lt=1)]


def sparse_below(outputs: int) -> float:
    """The share of inputs that are not zero, below which a layer gains by skipping the others.

    A wide layer's rows no longer fit the first cache. `benchmarks/steps.py` measures both ways.
    """
    return 0.6 if outputs <= 320 else 0.4


class Hyperparameters(BaseModel, extra="forbid"):
    """Those of an optimizer that the compiled update has, with torch's defaults."""

    name: Literal["Adam", "AdamW", "SGD"]
    lr: PositiveFloat
    weight_decay: Fraction = 0
    momentum: Fraction = 0
    nesterov: bool = False
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8


#: A layer of `torch.nn` without weights, and its option if it has one.
Activation = tuple[Literal["ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Tanh", "Sigmoid"], float | str | None]


class StepChoice(BaseModel):
    #: None leaves the update to `torch.optim`. Format 1 calls it `rule`.
    fused: Hyperparameters | None = Field(default=None, validation_alias=AliasChoices("fused", "rule"))
    #: The Linear layers for the accelerated step, or none for autograd.
    layers: list[str] = []
    #: Those between the layers, unless all are ReLU.
    activations: list[Activation] = []
    #: The accelerated step's first layer skips zeros. Under autograd, any large Linear layer may.
    sparse: bool = False
    #: Convolutions, and the pooling that follows them, run by equal, faster operations.
    convolutions: bool = False
    #: DP-SGD clips a whole batch at once, and not one sample after the other.
    ghost: bool = False
