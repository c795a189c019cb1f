"""Zhang et al., "Neurotoxin: Durable Backdoors in Federated Learning" (2022)."""

from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from waflnet.attacker.attacks.backdoor import Backdoor
from waflnet.attacker.attacks.honest import require_trainer, trained
from waflnet.attacker.base import View
from waflnet.core.data.store import Samples


class Neurotoxin(Backdoor):
    """A backdoor that is meant to last: it keeps out of the weights that honest training changes most.

    Those are the share `avoid` that a round on its clean samples moves most. Each poisoned step leaves them
    alone. The victim's last change would not do: it holds the attacker's own poison of the round before.
    """

    def __init__(self, avoid: Annotated[float, Field(ge=0, lt=1)] = 0.05, **options: Any) -> None:
        super().__init__(**options)
        self.avoid = avoid

    def _train(self, view: View, poisoned: Samples) -> Tensor:
        change = trained(view) - view.victim
        avoided = change.abs().topk(round(self.avoid * len(change))).indices
        fixed, seed = view.victim[avoided], int(view.rng.integers(2**62))
        return require_trainer(view)[0].try_out(
            view.victim,
            poisoned,
            self.epochs,
            seed,
            project=lambda model: model.index_put_((avoided,), fixed),
        )
