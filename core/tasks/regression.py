"""Regression: one or several numbers for each sample."""

import warnings
from importlib import import_module
from typing import Any, Literal

from torch import Tensor, nn

from waflnet.core.tasks.supervised import Supervised, call

LOSSES = {"mse": nn.MSELoss(), "mae": nn.L1Loss(), "huber": nn.HuberLoss()}


class Regression(Supervised):
    """The squared, absolute or Huber error. With several targets, each metric is their mean."""

    wants = "values"

    def __init__(self, loss: Literal["mse", "mae", "huber"] = "mse", output: int | str | None = None) -> None:
        self._loss, self.output = loss, output
        import_module("sklearn.metrics")  # now, so that forked participants share it

    def predict(self, model: nn.Module, batch: Any) -> Tensor:
        return self._like(batch[1], call(model, batch[0]))

    def criterion(self, predicted: Tensor, target: Tensor) -> Tensor:
        loss: Tensor = LOSSES[self._loss](predicted, target.to(predicted.dtype))
        return loss

    def score(self, predicted: Tensor, target: Tensor) -> dict[str, Any]:
        from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

        metrics = {"rmse": root_mean_squared_error, "mae": mean_absolute_error, "r2": r2_score}
        rows = [each.reshape(len(each), -1).double().numpy() for each in (target, predicted)]
        finite = predicted.isfinite().all()
        with warnings.catch_warnings(action="ignore"):  # one sample has no r2
            scores = {name: metric(*rows) if finite else float("nan") for name, metric in metrics.items()}
        return scores | {"loss": float(self.criterion(predicted, target))}

    def check(self, model: nn.Module, batch: Any) -> None:
        self.predict(model, batch)
