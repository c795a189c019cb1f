"""A whole scenario. Each kind checks its own options later, so nothing here needs torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    model_validator,
)

from waflnet.core.plugins.registry import Spec, plain
from waflnet.core.scenario.sections.aggregation import Gossip, Server, grants_f
from waflnet.core.scenario.sections.attackers import Attacker
from waflnet.core.scenario.sections.base import SERVER, Id, Implied, Section, Window, listed
from waflnet.core.scenario.sections.clock import Clock
from waflnet.core.scenario.sections.data import Data
from waflnet.core.scenario.sections.execution import Checkpoint, Faults, Host
from waflnet.core.scenario.sections.links import Links
from waflnet.core.scenario.sections.privacy import Privacy
from waflnet.core.scenario.sections.training import Evaluate, Model, TaskSpec, Training
from waflnet.core.seeds import derive

BOUNDS = ("centralized", "alone")
MAX_ROUNDS = 10_000_000


def _windows(value: Any) -> Any:
    return [value] if isinstance(value, list | tuple) and value and isinstance(value[0], int) else value


class Scenario(Section):
    """One experiment. Only `topology` is required."""

    seed: NonNegativeInt = Field(default=1, description="Every random choice derives from it.")
    rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] | None = Field(
        default=None, description="Default: 100, or the length of a shorter trace."
    )
    topology: Implied = Field(description="Who is in contact with whom.")
    presence: dict[Id, Annotated[list[Window], BeforeValidator(_windows)]] = Field(
        default={},
        description="Node id (or `server`) to the `[first, last]` rounds, or several such, that it is there.",
    )
    data: Data = Field(default=Data(), description="The samples, and who holds which.")
    model: Model = Field(default=Model(), description="The network that everybody trains.")
    task: TaskSpec = Field(default=TaskSpec(), description="The loss, the local loop and the metrics.")
    training: Training = Field(default=Training(), description="Local training.")
    gossip: Gossip = Field(default=Gossip(), description="How a node mixes its peers' models.")
    server: Server | None = Field(default=None, description="An aggregation server. Default: none.")
    attackers: Annotated[list[Attacker], BeforeValidator(listed)] = Field(
        default=[], description="Participants that send poisoned models."
    )
    control: bool = Field(
        default=False, description="Also play the same run without its attacks, and report the difference."
    )
    compression: Spec | None = Field(default=None, description="Fewer bytes for each model. Default: none.")
    privacy: Privacy | None = Field(default=None, description="Nodes train with DP-SGD. Default: none.")
    links: Links = Field(default=Links(), description="Emulated loss and delay, which follow the seed.")
    clock: Clock = Field(default=Clock(), description="Virtual time, and whether nodes wait for each other.")
    faults: Faults = Field(default=Faults(), description="When a silent participant counts as down.")
    evaluate: Evaluate = Field(default=Evaluate(), description="Measurements on the test set.")
    checkpoint: Checkpoint = Field(default=Checkpoint(), description="For `resume` and `branch`.")
    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="Where participants train.")
    transport: Literal["auto", "tcp"] = Field(
        default="auto",
        description="`auto` uses Unix sockets if all participants run on one host, and else encrypted TCP.",
    )
    hosts: list[Host] = Field(default=[], description="LAN machines, for `waflnet deploy`.")

    @model_validator(mode="after")
    def _name_attackers(self) -> Self:
        number = 0
        for attacker in self.attackers:
            if attacker.id is None and not attacker.is_population:
                attacker.id = f"m{number}"
                attacker.model_fields_set.discard("id")  # only an id that the user gave takes over a vertex
            number += 1 if attacker.count is None else attacker.count
        return self

    @model_validator(mode="after")
    def _follow_the_algorithm(self) -> Self:
        """Some defaults depend on the algorithm, and a bound has nobody to exchange anything with."""
        server, is_async, defaults = self.server, self.clock.mode == "async", dict[str, Any]()
        if server and is_async and "algorithm" not in server.model_fields_set:
            server.algorithm = Spec(kind="fedasync")
        if server and (server.sample or is_async):  # a first download would overwrite that work
            defaults["self_epochs"] = 0
        if server and plain(server.algorithm.kind) in ("scaffold", "dsgd"):
            defaults["optimizer"] = Spec(kind="sgd")
        if server and plain(server.algorithm.kind) == "dsgd" and self.training.epochs == 1:
            defaults["local_steps"] = 1  # also for the attacks and defenses that train
        if unset := defaults.keys() - self.training.model_fields_set:
            self.training = self.training.model_copy(update={key: defaults[key] for key in unset})
        for spec in (self.gossip.algorithm, *([server.algorithm] if server else [])):
            if plain(spec.kind) in BOUNDS:
                if server and server.vertex not in (None, SERVER):
                    raise ValueError(
                        f"{spec.kind} has no server, so `server.vertex` would be a node: remove it"
                    )
                self.gossip, self.server, self.attackers = Gossip(algorithm=spec), None, []
                self.presence, self.links = {}, Links()
                self.hosts = [host.model_copy(update={"participants": []}) for host in self.hosts]
        return self

    @property
    def bound(self) -> str | None:
        """`centralized` or `alone`, if the scenario asks for one of them."""
        return kind if (kind := plain(self.gossip.algorithm.kind)) in BOUNDS else None

    @property
    def attacker_of(self) -> dict[str, Attacker]:
        """Each attacker's entry. Those of a `fraction` or a `count` share one."""
        return {id: attacker for attacker in self.attackers for id in attacker.ids}

    def key_of(self, attacker: str) -> str:
        """Where its entry stands, for messages."""
        return next(
            f"attackers[{index}]" for index, each in enumerate(self.attackers) if attacker in each.ids
        )

    @property
    def colluders(self) -> list[str]:
        return [id for id, each in self.attacker_of.items() if each.colludes]

    @property
    def f_auto(self) -> list[str]:
        """The keys of the defenses that are told the true number of attackers."""
        chains = {
            "gossip.defense": self.gossip.defense,
            "server.defense": self.server.defense if self.server else [],
        }
        return [key for key, chain in chains.items() if grants_f(chain)]

    @property
    def result_is_global(self) -> bool:
        """Sampled clients hold old models between their turns, so the run's result is the server's model."""
        return bool(self.server and self.server.sample and not self.training.local)

    @property
    def has_control(self) -> bool:
        return self.control and bool(self.attacker_of or (self.server and self.server.attack))

    @property
    def rounds_before_attacks(self) -> int:
        """What a run has in common with its control run."""
        each = (max(a.rounds[0] - 1 if a.rounds else 0, a.honest_until) for a in self.attackers)
        return 0 if self.server and self.server.attack else min([self.rounds or 0, *each])

    def init_seed(self, participant: str) -> int:
        return derive(self.seed, "init", participant if self.training.init == "independent" else None)

    def windows(self) -> dict[str, list[tuple[int, int]]]:
        """The rounds of those who are not always there."""
        windows = dict(self.presence)
        for id, each in self.attacker_of.items():
            if rounds := each.rounds:  # a node that a fraction takes over keeps its presence
                both = (
                    (max(first, rounds[0]), min(last, rounds[1])) for first, last in windows.get(id, [rounds])
                )
                windows[id] = [(first, last) for first, last in both if first <= last]
        return windows

    def present(self, id: str, round: int) -> bool:
        return any(first <= round <= last for first, last in self.windows().get(id, [(round, round)]))
