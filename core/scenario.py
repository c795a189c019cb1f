"""The shape of a scenario. Each kind checks its own options later, so nothing here needs torch."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from waflnet.core import plugins
from waflnet.core.kinds import Spec, plain
from waflnet.core.seeds import derive

SERVER = "server"
MAX_ROUNDS = 10_000_000


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _ordered(window: tuple[int, int]) -> tuple[int, int]:
    if window[0] > window[1]:
        raise ValueError("the first round comes after the last")
    return window


def _windows(value: Any) -> Any:
    return [value] if isinstance(value, list | tuple) and value and isinstance(value[0], int) else value


def implied_kind(value: Any) -> Any:
    """`{file: x}` and `{edges: x}` name their kind by their key, and a bare path stands for `{file: x}`."""
    if isinstance(value, Path) or (
        isinstance(value, str) and re.search(r"\.\w+$", value) and ":" not in value[2:]
    ):
        value = {"file": str(value)}
    if isinstance(value, list):
        value = {"edges": value}
    if isinstance(value, dict) and "kind" not in value:
        return next(({"kind": key} | value for key in ("file", "edges") if key in value), value)
    return value


def _square(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


def _words(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for part in get_args(annotation) for word in _words(part)]


def _chain(value: Any) -> Any:
    return ["none"] if value is None else _listed(value)


Share = Annotated[float, Field(ge=0, le=1)]
Id = Annotated[str, Field(min_length=1, max_length=64)]
Ids = Annotated[list[Id], BeforeValidator(_listed)]
Window = Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_ordered)]
Implied = Annotated[Spec, BeforeValidator(implied_kind)]
Chain = Annotated[list[Spec], BeforeValidator(_chain), Field(min_length=1)]
Side = Annotated[int, Field(ge=1, le=4096)]
Place = Literal["moving"] | tuple[float, ...]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        validate_default=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        """`Batch-Size` is `batch_size`, `CPU` is `cpu`, and a section left empty has its defaults."""
        if not isinstance(value, dict):
            return value
        names, tidy = {plain(name): name for name in cls.model_fields}, {}
        for typed, item in value.items():
            if (key := names.get(plain(str(typed)), str(typed))) in tidy:
                raise ValueError(f"{key} stands twice: keep one of the two")
            if field := cls.model_fields.get(key):
                if item is None and isinstance(field.default, BaseModel | list | dict):
                    continue
                if isinstance(item, str) and item.lower() in _words(field.annotation):
                    item = item.lower()
            tidy[key] = item
        return tidy


class Data(Section):
    name: Annotated[str | None, BeforeValidator(plugins.reference)] = Field(
        default=None, description="A built-in set or `file.py:Name`. Default: `mnist-sample`."
    )
    file: Path | None = Field(
        default=None, description="An `.npz` with `x_train`, `y_train`, `x_test`, `y_test`."
    )
    folder: Path | None = Field(default=None, description="Images, one folder for each class.")
    resize: Annotated[tuple[Side, Side] | None, BeforeValidator(_square)] = Field(
        default=None, description="Height and width for `folder`."
    )
    options: dict[str, Any] = Field(default={}, description="Arguments for your own `Dataset`.")
    partition: Implied = Field(default=Spec(kind="dominant-label"), description="Who holds which samples.")
    private: dict[Id, Path] = Field(
        default={},
        description="Node id to an `.npz` with its own `x_train`, `y_train`, in place of a partition. "
        "The server and attackers have samples only if they are listed too.",
    )
    per_node: PositiveInt | None = Field(
        default=None, description="Keep at most this many samples of each share."
    )

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, dict | Data):
            return value
        if isinstance(value, Path) or (isinstance(value, str) and value.endswith(("/", "\\"))):
            return {"file" if Path(value).suffix.lower() == ".npz" else "folder": value}
        return {"name": value}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.name, self.file, self.folder)) > 1:
            raise ValueError("give only one of name, file and folder")
        if self.name and self.name.lower().endswith(".npz"):
            self.file, self.name = Path(self.name), None
        if self.options and (self.file or self.folder):
            raise ValueError("options are for your own Dataset, not for a file or a folder")
        if self.private and self.partition.kind != "dominant-label":
            raise ValueError("give private or partition, not both")
        if self.resize and not self.folder:
            raise ValueError("resize applies to a folder of images only")
        if not (self.file or self.folder):
            self.name = self.name or "mnist-sample"
        return self


class Model(Spec):
    kind: str = Field(default="mlp", description="`mlp`, `cnn`, a torchvision model or `file.py:Name`.")
    weights: Path | None = Field(
        default=None, description="A `state_dict` that every participant starts from."
    )


class Training(Section):
    optimizer: Spec = Field(
        default=Spec(kind="adam"), description="Any `torch.optim` optimizer, with its options."
    )
    lr: PositiveFloat = Field(default=0.001, description="The learning rate.")
    batch_size: PositiveInt = Field(default=64, description="A last, smaller batch is used too.")
    epochs: NonNegativeInt = Field(default=1, description="Local epochs in each round.")
    self_epochs: NonNegativeInt = Field(default=1, description="Epochs alone before round 1.")
    shuffle: bool = Field(default=True, description="Draw a new order of samples in each epoch.")
    init: Literal["shared", "independent"] = Field(
        default="shared", description="One start for all, or one each."
    )
    when_alone: bool = Field(default=False, description="Train in rounds without a contact, too.")
    step: Literal["auto", "autograd"] = Field(
        default="auto", description="`autograd` turns off the accelerated step."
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


class Gossip(Section):
    rate: Share = Field(default=0.1, description="λ of equation 2.")
    defense: Chain = Field(
        default=[Spec(kind="none")], description="A defense, or a list that runs in order."
    )
    trust_server: bool = Field(
        default=False, description="Drop the models of peers that the server has banned."
    )


class Server(Section):
    defense: Chain = Field(description="A defense, or a list that runs in order. `none` is FedAvg.")
    clients: Literal["all"] | Ids | None = Field(
        default=None,
        description="Nodes that are always in reach. Default: `all`, unless `vertex` or `place` is set.",
    )
    pull: Share = Field(default=1.0, description="How far a client moves toward the global model.")
    vertex: Id | None = Field(default=None, description="The vertex of the topology that is the server.")
    place: Place | None = Field(default=None, description="Under mobility: `moving`, or a fixed `[x, y]`.")
    samples: NonNegativeInt = Field(
        default=200, description="Clean training samples, for defenses that use some."
    )


class Attacker(Section):
    id: Id | None = Field(
        default=None, description="Default: m0, m1, ... A vertex's id takes over that vertex."
    )
    attack: Spec = Field(description="What it sends.")
    targets: Ids = Field(default=[], description="Node ids and/or `server`, or `all` nodes, always in reach.")
    place: Place | None = Field(default=None, description="Under mobility: `moving`, or a fixed `[x, y]`.")
    rounds: Window | None = Field(
        default=None, description="The first and last round it is present. Default: all."
    )
    honest_until: NonNegativeInt = Field(default=0, description="It behaves as a node up to this round.")
    on_off: tuple[PositiveInt, PositiveInt] | None = Field(
        default=None, description="It attacks for this many rounds, then behaves for that many, and so on."
    )
    insider: bool = Field(
        default=False, description="It learns as a node does, so it has an honest model to spoil."
    )
    samples: PositiveInt | None = Field(
        default=None,
        description="Training samples drawn for it. Default: its vertex's share, or a mean share.",
    )
    eavesdrop: bool = Field(
        default=False, description="It gets copies of the honest models sent to its victims."
    )

    @model_validator(mode="after")
    def _needs_an_honest_model(self) -> Self:
        self.insider = self.insider or bool(self.honest_until or self.on_off)
        return self

    def strikes(self, round: int) -> bool:
        """Whether what it sends in this round is poisoned."""
        first = max(self.rounds[0] if self.rounds else 1, self.honest_until + 1)
        if round < first or (self.rounds and round > self.rounds[1]):
            return False
        return self.on_off is None or (round - first) % sum(self.on_off) < self.on_off[0]


class Link(Section):
    loss: Share = Field(default=0.0, description="The chance that a model is lost.")
    delay: NonNegativeFloat = Field(default=0.0, description="Seconds that a model is under way.")
    jitter: NonNegativeFloat = Field(
        default=0.0, description="The delay varies evenly by ± this many seconds."
    )
    bandwidth: PositiveFloat | None = Field(default=None, description="Megabits a second.")


class PairLink(Link):
    between: tuple[Id, Id] = Field(description="The two ends. Values left out are those of `links`.")
    loss: Share | None = None  # type: ignore[assignment]
    delay: NonNegativeFloat | None = None  # type: ignore[assignment]
    jitter: NonNegativeFloat | None = None  # type: ignore[assignment]


class Links(Link):
    deadline: PositiveFloat | None = Field(
        default=None, description="A model under way for longer does not count."
    )
    pairs: list[PairLink] = Field(default=[], description="Links that differ from the rest.")


class Faults(Section):
    timeout: PositiveFloat = Field(
        default=8.0, description="Seconds without a sign of life until a peer is down."
    )
    start_timeout: PositiveFloat = Field(
        default=600.0, description="Seconds that peers on other hosts get to start."
    )


class Evaluate(Section):
    every: PositiveInt = Field(
        default=10, description="Rounds between evaluations. The last round always has one."
    )


class Checkpoint(Section):
    every: NonNegativeInt = Field(default=100, description="Rounds between checkpoints. 0 turns them off.")
    keep: PositiveInt | Literal["all"] = Field(
        default=2, description="How many complete checkpoints stay on disk."
    )


class Host(Section):
    address: str = Field(description="The name or address by which the other hosts reach it.")
    participants: Ids = Field(
        default=[], description="Who runs here. The rest are spread over hosts that name none."
    )
    ssh: str | None = Field(default=None, description="The SSH destination, if it is not `address`.")
    port: Annotated[int, Field(ge=1, le=65535)] = Field(
        default=7700, description="The first of its TCP ports."
    )
    bind: str | None = Field(
        default=None,
        description="The local address to listen on. Default: `address`, or all if that is a name.",
    )
    command: str = Field(default="waflnet", description="The path of the `waflnet` program there.")

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return {"address": value.rpartition("@")[2], "ssh": value if "@" in value else None}

    @model_validator(mode="after")
    def _no_options(self) -> Self:
        for key, name in (("address", self.address), ("bind", self.bind)):
            if name is not None and not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
                raise ValueError(f"{key} is a host name or an IPv4 address, without a port, not {name!r}")
        for key, word in (("ssh", self.ssh), ("command", self.command)):
            if word is not None and (word[:1] in ("", "-") or not word.isprintable()):
                raise ValueError(f"{key} is one name and takes no options, not {word!r}: see ~/.ssh/config")
        return self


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
    training: Training = Field(default=Training(), description="Local training.")
    gossip: Gossip = Field(default=Gossip(), description="How a node mixes its peers' models.")
    server: Server | None = Field(default=None, description="An aggregation server. Default: none.")
    attackers: Annotated[list[Attacker], BeforeValidator(_listed)] = Field(
        default=[], description="Participants that send poisoned models."
    )
    links: Links = Field(default=Links(), description="Emulated loss and delay, which follow the seed.")
    faults: Faults = Field(default=Faults(), description="When a silent participant counts as down.")
    evaluate: Evaluate = Field(default=Evaluate(), description="Measurements on the test set.")
    checkpoint: Checkpoint = Field(default=Checkpoint(), description="For `resume` and `branch`.")
    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="Where participants train.")
    hosts: list[Host] = Field(default=[], description="LAN machines, for `waflnet deploy`.")

    @model_validator(mode="after")
    def _name_attackers(self) -> Self:
        for index, attacker in enumerate(self.attackers):
            if attacker.id is None:
                attacker.id = f"m{index}"
                attacker.model_fields_set.discard("id")  # only an id that the user gave takes over a vertex
        return self

    @property
    def attacker_of(self) -> dict[str, Attacker]:
        return {str(attacker.id): attacker for attacker in self.attackers}

    def init_seed(self, participant: str) -> int:
        return derive(self.seed, "init", participant if self.training.init == "independent" else None)

    def windows(self) -> dict[str, list[tuple[int, int]]]:
        """The rounds of those who are not always there."""
        return self.presence | {id: [each.rounds] for id, each in self.attacker_of.items() if each.rounds}

    def present(self, id: str, round: int) -> bool:
        return any(first <= round <= last for first, last in self.windows().get(id, [(round, round)]))
