"""waflnet beside Flower, ByzFL and a plain PyTorch loop, in interleaved repeats on a quiet Linux machine.

    pip install -e '.[bench]'
    python benchmarks/compare.py [ROW ...]

A ratio is the other's time or memory over waflnet's, so more is better. It is the median of the repeats'
ratios, with their least and greatest in brackets. The workloads are the scenarios in `workloads/`.
"""

import argparse
import os
import re
import shlex
import signal
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil
from contestants import Inputs, Turn, peer_turn, run_command, waflnet_turn, workload
from processes import WAFLNET, Command

CORES = len(psutil.Process().cpu_affinity())
PEERS = {"flower": "Flower", "loop": "Plain loop", "byzfl": "ByzFL"}
#: What makes torch, NumPy's BLAS and Numba on a processor with AVX-512 keep to AVX2.
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
}
#: Two systems have done like work if one's fall in loss is within this factor of the other's.
LIKE = 1.33
COLUMNS = (
    "Row",
    "Measure",
    "waflnet",
    "Beside",
    "Its figure",
    "Ratio",
    "Target",
    "Loss: start, waflnet, other",
)
Options, Lines = argparse.Namespace, Iterator[Sequence[str]]


def spread(values: Sequence[float], unit: str) -> str:
    middle, low, high = (
        f"{v:,.0f}" if v >= 100 else f"{v:#.3g}" for v in (median(values), min(values), max(values))
    )
    return f"{middle}{unit}" + f" ({low}–{high})" * (len(values) > 1)


def beside(
    measure: str,
    unit: str,
    ours: Sequence[float],
    other: str,
    theirs: Sequence[float],
    target: float | None = None,
) -> list[str]:
    ratios = [their / our for our, their in zip(ours, theirs, strict=True)]
    verdict = f"{target:g}×: {'met' if median(ratios) >= target else 'missed'}" if target else ""
    return [
        measure,
        spread(ours, unit),
        other,
        spread([*dict.fromkeys(theirs)], unit),
        spread(ratios, "×"),
        verdict,
    ]


def threads_of(peer: str, row: str, options: Options) -> int:
    """The fastest number. Flower fills the cores with workers, and the loop's MLP is slower on two."""
    return options.threads or (1 if peer == "flower" or row in ("paper", "own", "own-dropout") else CORES)


def title(peer: str, row: str, options: Options) -> str:
    threads = threads_of(peer, row, options)
    workers = f"{CORES // threads} × " * (peer == "flower")
    return f"{PEERS[peer]}, {workers}{threads} thread{'s' * (threads > 1)}"


def start_peer(inputs: Inputs, peer: str, options: Options) -> Command:
    return inputs.peer(peer, options.python, threads_of(peer, inputs.file.stem, options))


def speed(name: str, folder: Path, options: Options, tcp: bool = False, **targets: float | None) -> Lines:
    """A peer starts once, and stands still between its turns. waflnet starts anew for each."""
    inputs, turns = Inputs(name, folder, options.set, options.cifar10), defaultdict[str, list[Turn]](list)
    ours = {"A round": (), "A round over TCP with CURVE": ("transport=tcp",)} if tcp else {"A round": ()}
    peers, running = [peer for peer in targets if peer in options.peers], {}
    with ExitStack() as stack:
        for repeat in range(options.repeats):
            for measure, overrides in ours.items():
                turns[measure].append(waflnet_turn(inputs, *overrides))
            for peer in peers:
                if not repeat:
                    running[peer] = stack.enter_context(start_peer(inputs, peer, options))
                turns[peer].append(peer_turn(inputs, running[peer], again=repeat > 0))
    paces = {who: [turn.seconds_a_round for turn in each] for who, each in turns.items()}
    start, losses = (
        inputs.loss([inputs.job.start()]),
        {who: inputs.loss(turns[who][-1].models) for who in turns},
    )
    for measure, overrides in ours.items():
        for peer in peers:
            work = f"{start:.3f}, {losses[measure]:.3f}, {losses[peer]:.3f}"
            if peer == "flower" and not inputs.job.scenario["server"]:
                work += " (by FedAvg)"
            elif not 1 / LIKE < (start - losses[measure]) / (start - losses[peer]) < LIKE:
                work += " **unlike**"
            target = None if overrides else targets[peer]
            yield (
                *beside(measure, " s", paces[measure], title(peer, name, options), paces[peer], target),
                work,
            )
        if not peers:
            yield measure, spread(paces[measure], " s")
    first = [turn.first_round for turn in turns["A round"]]
    for peer in peers:
        yield beside(
            "To the end of round 1",
            " s",
            first,
            title(peer, name, options),
            [turns[peer][0].first_round] * len(first),
        )


def lora_memory(_: str, folder: Path, options: Options) -> Lines:
    """Apart from the timings, which the readings would disturb. It hardly varies, so it is measured once."""
    inputs = Inputs("lora", folder, [*options.set, "rounds=2"], None)
    with inputs.waflnet()[0] as command:
        ours = command.peak_memory()
    if "flower" not in options.peers:
        yield "Peak memory", spread([ours], " MiB")
        return
    with start_peer(inputs, "flower", options) as flower:
        yield beside(
            "Peak memory", " MiB", [ours], title("flower", "lora", options), [flower.peak_memory()], 2
        )


def short_run(name: str, folder: Path, options: Options) -> Lines:
    """A first, untimed run of each installation fills its caches."""
    variants = {"report": (WAFLNET, []), "none": (WAFLNET, ["--no-report"])}
    variants |= {"other": (shlex.split(options.beside), [])} if options.beside else {}
    times = defaultdict(list)
    for repeat in range(options.repeats + 1):
        for variant, (program, flags) in variants.items():
            words = run_command(workload(name), folder / f"{variant}{repeat}", options.set, program)
            with Command([*words, *flags]) as command:
                command.rounds()
                times[variant] += [time.perf_counter() - command.began] * (repeat > 0)
    if options.beside:
        with Command([*variants["other"][0], "--version"]) as command:
            other = command.process.stdout.read().partition(",")[0].strip()
        yield beside("The whole command", " s", times["report"], other, times["other"], 2)
    else:
        yield "The whole command", spread(times["report"], " s")
    yield "The same without its report", spread(times["none"], " s")


def further_node(name: str, folder: Path, options: Options, target: int = 20) -> Lines:
    """The difference between two rings' peaks, with the default evaluation on the whole test set."""
    peaks = {}
    for nodes in (40, 100):
        words = run_command(workload(name), folder / str(nodes), [*options.set, f"topology.nodes={nodes}"])
        with Command([*words, "--no-report"]) as command:
            peaks[nodes] = command.peak_memory()
    each = (peaks[100] - peaks[40]) / 60
    verdict = f"{target} MiB: {'met' if each <= target else 'missed'}"
    yield "Peak memory for each further node", spread([each], " MiB"), "", "", "", verdict
    yield "Peak memory of 100 nodes", spread([peaks[100]], " MiB")


#: The numbers are the ratios that waflnet aims for.
ROWS: dict[str, Callable[[str, Path, Options], Lines]] = {
    "paper": partial(speed, flower=7, loop=None, tcp=True),
    "own": partial(speed, flower=2.5, loop=None),
    "own-dropout": partial(speed, flower=2.5, loop=None),
    "lenet": partial(speed, flower=2, loop=2),
    "fedavg-cnn": partial(speed, flower=2, loop=2),
    "cnn": partial(speed, flower=2, loop=2),
    "one-step": partial(speed, byzfl=2, tcp=True),
    "two-nodes": short_run,
    "many-nodes": further_node,
    "resnet": partial(speed, flower=1),
    "lora": partial(speed, flower=1),
    "lora-memory": lora_memory,
}


def heading(options: Options) -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", cpu, re.MULTILINE))
    vectors = [
        name for flag, name in (("avx2", "AVX2"), ("avx512f", "AVX-512"), ("asimd", "NEON")) if flag in cpu
    ]
    code = "import importlib.metadata as m; print(*sorted({f'{d.name} {m.version(d.name)}' "
    code += "for d in m.distributions() if d.name in ('torch', 'flwr', 'byzfl')}), sep=', ')"
    with Command([options.python, "-c", code]) as command:
        versions = command.process.stdout.read().strip()
    return (
        f"waflnet {version('waflnet')} beside {versions}. Repeats: {options.repeats}. Cores: {CORES} of "
        f"{fields.get('model name')} (family {fields.get('cpu family')}, model {fields.get('model')}) with "
        f"{' and '.join(vectors)}{', held to AVX2' * options.avx2}.\n\n"
        f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    add("--repeats", type=int, default=3)
    add("--out", type=Path, default=Path("runs/compare.md"), help="default: %(default)s")
    add("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    add("--python", default=sys.executable, help="the interpreter that has the peers; it needs no waflnet")
    add("--threads", type=int, help="for each worker of a peer, in place of its best number")
    add("--beside", metavar="COMMAND", help="another installation's waflnet, for the row two-nodes")
    add(
        "--cifar10",
        type=Path,
        metavar="FILE",
        help="an .npz with 5,000 or more images, to spare the download",
    )
    add("--avx2", action="store_true", help="everybody does without AVX-512")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="changes each workload's scenario")
    options = parser.parse_args()
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]}: choose from {', '.join(ROWS)}")
    os.environ |= AVX2 if options.avx2 else {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or paused peers would stay for good
    options.out.parent.mkdir(parents=True, exist_ok=True)
    failed = []
    with options.out.open("w", encoding="utf-8") as table:

        def say(text: str) -> None:
            for file in (sys.stdout, table):
                print(text, file=file, flush=True)

        say(heading(options))
        for name in options.rows or ROWS:
            began = time.perf_counter()
            try:
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                    for cells in ROWS[name](name, Path(folder), options):
                        say(f"| {' | '.join([name, *cells, *[''] * (len(COLUMNS) - 1 - len(cells))])} |")
            except Exception:  # the other rows are still worth having
                traceback.print_exc()
                failed.append(name)
            print(f"{name} took {time.perf_counter() - began:.0f} s", file=sys.stderr)
    if failed:
        sys.exit(f"These rows failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
