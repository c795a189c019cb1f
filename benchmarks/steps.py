"""Microseconds for one training step on one thread, by each path, and the path that waflnet chooses.

python benchmarks/steps.py
"""

import os
import subprocess
import sys
import tempfile
import time

from waflnet.core.data import named
from waflnet.core.models import MLP
from waflnet.core.scenario import Training
from waflnet.core.training.choice import choose_step
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.step import use_threads
from waflnet.core.training.trainer import Trainer

CASES = [((128,), 64), ((128,), 8), ((128,), 512), ((20,), 64), ((300, 100), 64), ((1024, 1024), 64)]


def main() -> None:
    use_threads(1)
    print(
        "| Data | Hidden | Batch | torch.optim | Autograd | Dense | Skipping zeros | Chosen |\n"
        + "|---" * 8
        + "|"
    )
    for name, data in (("MNIST", named.mnist_sample()), ("Fashion", named.fashion_mnist_sample())):
        for hidden, batch in CASES:
            samples, training = data.train[: min(16 * batch, 1536)], Training(batch_size=batch)
            module = MLP(samples.shape, 10, hidden)
            chosen = choose_step(module, training, samples)
            stacks = [chosen.model_copy(update={"sparse": sparse}) for sparse in (False, True)]
            cells = []
            for choice in (StepChoice(), StepChoice(fused=chosen.fused, sparse=True), *stacks):
                trainer = Trainer(module, training, choice)
                start, times = trainer.vector(), []
                for _ in range(4):
                    began = time.perf_counter()
                    trainer.train(start, samples, 1)
                    times.append(time.perf_counter() - began)
                cells.append(f"{min(times) * 1e6 * batch / len(samples):.0f}")
            path = "skipping" if chosen.sparse else "dense"
            print(
                f"| {name} | {'-'.join(map(str, hidden))} | {batch} | {' | '.join(cells)} | {path} |",
                flush=True,
            )

    code = "import time, torch; began = time.time(); import waflnet.core.training.kernels; "
    code += "print(f'{time.time() - began:.1f} s')"
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            print(f"Loading the kernels with a {state} compile cache: ", end="", flush=True)
            subprocess.run(
                [sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
            )


if __name__ == "__main__":
    main()
