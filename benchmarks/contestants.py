"""One workload's inputs, and waflnet and its peers as they play it for `compare.py`."""

import json
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from peer_job import Job, State, sent
from processes import WAFLNET, Command, awake

import waflnet
from waflnet.api import scenario_from
from waflnet.core.data import named
from waflnet.core.data.store import ARRAYS
from waflnet.core.models import build_model
from waflnet.core.scenario import SERVER
from waflnet.planning.planner import prepare_run

HERE = Path(__file__).absolute().parent
#: The peers do not evaluate. waflnet always does, at the start and the end, so it gets few test samples.
TEST_SAMPLES = 16
#: Flower and Ray stay on loopback and report to nobody.
PRIVATE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "HF_HUB_OFFLINE": "1",
}


class Turn(NamedTuple):
    seconds_a_round: float
    #: From the command's start to the end of round 1.
    first_round: float
    #: The server's last model, or that of each node.
    models: list[State]


def workload(name: str) -> Path:
    return HERE / "workloads" / f"{name}.yaml"


def run_command(
    file: Path, out: Path, overrides: Sequence[str], program: Sequence[str] = WAFLNET
) -> list[object]:
    return [*program, "run", file, "--out", out, *(word for each in overrides for word in ("--set", each))]


class Inputs:
    """The same samples, shares and starting weights for everybody, in a folder."""

    def __init__(self, name: str, folder: Path, overrides: Sequence[str], cifar10: Path | None) -> None:
        self.file, self.folder, self._numbers = workload(name), folder, count()
        self.overrides = [*overrides, "evaluate.every=1000000", "checkpoint.every=0", "device=cpu"]
        written = scenario_from(self.file, self.overrides)
        if written.data.name in ("mnist", "cifar10"):
            self._write_data(written.data.name, cifar10)
        if config := written.model.options.get("config"):
            self._write_pretrained(config)
        made = prepare_run(scenario_from(self.file, self.overrides))
        scenario, train = made.plan.scenario, made.dataset.train
        start = build_model(scenario.model, train.shape, made.dataset.classes, scenario.init_seed(SERVER))
        torch.save(sent(start), folder / "start.pt")

        def tensors(rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
            return torch.from_numpy(train[rows].x), torch.from_numpy(train[rows].y)

        shares = [made.shares[id] for id in made.plan.nodes]
        for node, rows in enumerate(shares):
            torch.save(tensors(rows), folder / f"{node}.pt")
        job = {"scenario": scenario.model_dump(mode="json"), "nodes": len(shares), "black": train.form.black}
        (folder / "job.json").write_text(json.dumps(job))
        self.job = Job.open(str(folder))
        some = np.random.default_rng(0).permutation(np.concatenate(shares))[
            : 8 * scenario.training.batch_size
        ]
        self._some = tensors(some)

    def _write_data(self, name: str, cifar10: Path | None) -> None:
        source = np.load(cifar10) if name == "cifar10" and cifar10 else vars(getattr(named, name)())
        arrays = {key: source[key][: TEST_SAMPLES if "test" in key else None] for key in ARRAYS}
        np.savez(self.folder / "data.npz", **arrays)
        self.overrides += ["data.name=null", f"data.file={self.folder / 'data.npz'}"]

    def _write_pretrained(self, config: dict[str, object]) -> None:
        """So that everybody loads the frozen weights from a file, as they would those of a trained model."""
        import transformers

        torch.manual_seed(0)
        transformers.logging.disable_progress_bar()
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))
        model.save_pretrained(self.folder / "pretrained")
        self.overrides += ["model.config=null", f"model.folder={self.folder / 'pretrained'}"]

    @torch.no_grad()
    def loss(self, states: list[State]) -> float:
        """The models' mean loss on eight batches of the training samples, by plain PyTorch."""
        model, losses = self.job.model().eval(), []
        for part in model.modules():
            if isinstance(part, torch.nn.BatchNorm2d):
                part.train()  # after so few steps, its running statistics lag far behind
        for state in states:
            model.load_state_dict({key: state[key] for key in sent(model)}, strict=False)
            losses.append(float(self.job.loss(model, *self._some)))
        return fmean(losses)

    def waflnet(self, *overrides: str) -> tuple[Command, Path]:
        out = self.folder / f"run{next(self._numbers)}"
        return Command([*run_command(self.file, out, [*self.overrides, *overrides]), "--no-report"]), out

    def peer(self, name: str, python: str, threads: int) -> Command:
        """It has been told to play once."""
        # Without this file in its home, Ray asks the clouds' metadata services where it runs.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        environment = PRIVATE | dict.fromkeys(("HOME", "RAY_TMPDIR"), str(self.folder))
        command = Command([python, HERE / f"peer_{name}.py", self.folder, threads], environment)
        print(file=command.process.stdin, flush=True)
        return command


def waflnet_turn(inputs: Inputs, *overrides: str) -> Turn:
    """Its pace leaves out the first training, as the peers' does, and the last with its evaluation."""
    command, out = inputs.waflnet(*overrides)
    with command:
        times = command.rounds()
    run = waflnet.load(out)
    rows, last = run.table("traffic"), run.plan.rounds
    models = [state for id, state in run.models.items() if id != SERVER]
    if run.scenario.server:  # in each round it waits for, and averages, the training of the round before
        rows = [row for row in rows if row["node"] == SERVER and row["round"] > 2]
        models = [{key: sum(state[key] for state in models) / len(models) for key in inputs.job.start()}]
    else:
        rows = [row for row in rows if 1 < row["round"] < last]
    pace, seen = fmean(row["seconds"] - row["seconds_evaluating"] for row in rows), min(times)
    # Its display looks only now and then, so the first round that it shows may be a later one.
    return Turn(pace, times[seen] - (seen - 1) * pace, models)


def peer_turn(inputs: Inputs, peer: Command, again: bool) -> Turn:
    with awake(peer):
        if again:
            time.sleep(0.3)  # for the timers that ran out while it stood still
            print(file=peer.process.stdin, flush=True)
        times = peer.rounds()
    last = inputs.job.scenario["rounds"]
    return Turn((times[last] - times[1]) / (last - 1), times[1], torch.load(inputs.folder / "final.pt"))
