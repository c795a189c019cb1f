"""A workload in plain PyTorch, as `compare.py` hands it to a peer. No peer imports waflnet."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workloads import models

State = dict[str, Tensor]


class MLP(nn.Module):
    def __init__(self, hidden: list[int]) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(784, *hidden), nn.Linear(*hidden, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(F.relu(self.fc1(x.flatten(1))))


class CNN(nn.Module):
    """waflnet's `cnn`, in the fastest plain form that we know: it pools first, and with channels last."""

    def __init__(self, channels: list[int], hidden: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, channels[0], 3, padding=1), nn.Conv2d(*channels, 3, padding=1)
        self.fc1, self.fc2 = nn.Linear(channels[1] * 7 * 7, hidden), nn.Linear(hidden, 10)

    def forward(self, x: Tensor) -> Tensor:
        for conv in (self.conv1, self.conv2):
            x = F.relu(F.max_pool2d(conv(x).contiguous(memory_format=torch.channels_last), 2))
        return self.fc2(F.relu(self.fc1(x.flatten(1))))


def resnet18() -> nn.Module:
    import torchvision

    return torchvision.models.resnet18(num_classes=10)


def huggingface(folder: str, lora: int, **_: object) -> nn.Module:
    import peft
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, use_cache=False)
    return peft.inject_adapter_in_model(peft.LoraConfig(r=lora, fan_in_fan_out=True), model)


MODELS = vars(models) | {"mlp": MLP, "cnn": CNN, "resnet18": resnet18, "huggingface": huggingface}


@dataclass(frozen=True)
class Job:
    folder: Path
    #: With its defaults filled in.
    scenario: dict[str, Any]
    nodes: int
    #: A black pixel after normalization, with which crops are padded.
    black: list[float]

    @classmethod
    def open(cls, folder: str) -> Self:
        return cls(Path(folder), **json.loads(Path(folder, "job.json").read_text()))

    @property
    def training(self) -> dict[str, Any]:
        return self.scenario["training"]

    def start(self) -> State:
        """The weights that waflnet starts from."""
        return torch.load(self.folder / "start.pt")

    def shard(self, node: int) -> tuple[Tensor, Tensor]:
        """The samples that the node has in waflnet, as tensors in memory that need no conversion."""
        return torch.load(self.folder / f"{node}.pt")

    def model(self) -> nn.Module:
        options = dict(self.scenario["model"])
        kind, _ = options.pop("kind"), options.pop("weights", None)
        return MODELS[kind.rpartition(":")[2]](**options)

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        options = dict(self.training["optimizer"])
        kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[options.pop("kind")]
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        return kind(trained, self.training["lr"], fused=True, **options)

    def loss(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(model(x), y) if x.is_floating_point() else model(input_ids=x, labels=x).loss

    def train(self, model: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> None:
        """One round."""
        epochs = (torch.randperm(len(x)) for _ in range(self.training["epochs"]))
        batches = (rows for order in epochs for rows in order.split(self.training["batch_size"]))
        model.train()
        for rows in islice(batches, self.training["local_steps"]):
            images = x.index_select(0, rows)
            optimizer.zero_grad()
            self.loss(model, self._augmented(images), y[rows]).backward()
            optimizer.step()

    def _augmented(self, images: Tensor) -> Tensor:
        """The workloads have both crops and flips, or neither."""
        if not self.scenario["data"]["augment"]:
            return images
        black, (height, width) = torch.tensor(self.black).view(-1, 1, 1), images.shape[-2:]
        padded, corners = F.pad(images - black, [4] * 4) + black, torch.randint(9, (len(images), 2)).tolist()
        crops = torch.stack([padded[i, :, y : y + height, x : x + width] for i, (y, x) in enumerate(corners)])
        return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, crops.flip(-1), crops)

    def finish(self, states: list[State]) -> None:
        """Hands over the server's last model, or that of each node."""
        torch.save(states, self.folder / "final.pt")
        print("finished", flush=True)


def sent(model: nn.Module) -> State:
    """All but the frozen weights."""
    state = model.state_dict(keep_vars=True).items()
    return {key: t.detach() for key, t in state if t.requires_grad or not isinstance(t, nn.Parameter)}


def use_threads(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)


def arguments() -> tuple[Job, int]:
    """The job, and the threads of each worker."""
    return Job.open(sys.argv[1]), int(sys.argv[2])


def turns() -> Iterator[None]:
    """A peer plays its job anew for each line on its input, so that it starts once for all repeats."""
    for _ in sys.stdin:
        torch.manual_seed(0)
        yield


def announce(round: int) -> None:
    print(f"round {round}", flush=True)
