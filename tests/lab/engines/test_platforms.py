"""Conditions of Windows, macOS, GPUs and Ray, imitated."""

import json
import multiprocessing
import queue
import subprocess
import sys
from itertools import product
from types import SimpleNamespace

import pytest
import torch

from waflnet import RunError
from waflnet.core.runtime.device import CONTEXT_BYTES, pick_device
from waflnet.core.storage.folder import RunFolder
from waflnet.core.transport.network import Address, Network
from waflnet.engines.display import Display
from waflnet.engines.host import process_pool
from waflnet.engines.host.channel import Channel
from waflnet.engines.monitor import Monitor
from waflnet.engines.remote.placement import fair_share
from waflnet.engines.watcher import Watcher

PAIR = {"rounds": 2, "topology": {"kind": "line", "nodes": 2}, "data": {"partition": "iid", "per_node": 32}}
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or forks")


def test_reports_arrive_with_either_line_end_and_among_other_text():
    text = b'Welcome\r\n{"a": 1}\r\n{"b": 2}\n{"cut": {}'
    reports = queue.SimpleQueue()
    channel = Channel([sys.executable, "-c", f"import os; os.write(1, {text!r})"], reports.put)
    assert list(iter(reports.get, None)) == [{"a": 1}, {"b": 2}]
    channel.close()


@linux
def test_no_thread_waits_on_the_standard_input_and_accelerate_has_one_thread(run, tmp_path):
    (tmp_path / "probe.py").write_text(
        "import os, waflnet\n"
        "class Probe(waflnet.Defense):\n"
        "    def adjust(self, models, context):\n"
        "        stdin = os.readlink(f'/proc/{os.getppid()}/fd/0')\n"
        "        raise KeyError(stdin, os.environ['VECLIB_MAXIMUM_THREADS'])\n"
    )
    with pytest.raises(RunError, match=r"KeyError: \('/dev/null', '1'\)"):
        run(PAIR | {"gossip": {"defense": f"{tmp_path}/probe.py:Probe"}})


def test_numpy_is_not_loaded_before_its_threads_are_limited():
    modules = "waflnet.engines.host.fork_server, waflnet.cli.commands, waflnet.cli.participant"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; sys.exit('numpy' in sys.modules)"], check=True
    )


def test_more_children_than_windows_can_wait_for(monkeypatch):
    def wait(pipes, seconds):
        assert len(pipes) <= 63
        return multiprocessing.connection.wait(pipes, seconds)

    monkeypatch.setattr(process_pool, "wait", wait)
    pool, pipes = process_pool.ProcessPool(), [multiprocessing.Pipe() for _ in range(130)]
    pool.children = {ours: (str(number), None) for number, (ours, _) in enumerate(pipes)}
    for number in (0, 64, 129):
        pipes[number][1].send({"notice": number})
    assert [report["notice"] for report in pool.poll(0.01)] == [0, 64, 129]


@pytest.fixture
def devices(monkeypatch, tmp_path):
    """Where participants on these hosts train, if every host has these cards, each with room for two."""

    def devices(wish, cards, hosts="a", builds="sm_75 sm_80 sm_90a compute_90"):
        for name, answer in {
            "is_available": lambda: True,
            "device_count": lambda: len(cards),
            "get_device_capability": cards.__getitem__,
            "get_device_name": lambda _: "GTX 1080",
            "get_device_properties": lambda _: SimpleNamespace(total_memory=3 * CONTEXT_BYTES),
            "get_arch_list": builds.split,
            "set_device": lambda _: None,
        }.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)
        monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        addresses = {str(number): Address(host=host) for number, host in enumerate(hosts)}
        Network.create(folder := RunFolder(tmp_path), "", addresses)
        plan = SimpleNamespace(folder=folder, roles=addresses, model_bytes=1)
        plan.scenario, plan.step = SimpleNamespace(device=wish), SimpleNamespace(layers=[])
        return " ".join(str(pick_device(plan, rank)) for rank in range(len(hosts)))

    return devices


def test_a_card_without_kernels_is_not_used(devices):
    assert devices("auto", [(6, 1)]) == devices("auto", [(7, 0)]) == "cpu"
    assert devices("auto", [(6, 1), (8, 6)], "aa") == "cuda:1 cuda:1"
    assert devices("auto", [(12, 0)]) == devices("auto", [(9, 4)], builds="gfx90a gfx942") == "cuda:0"
    assert devices("auto", [(12, 0)], builds="sm_80 sm_90") == "cpu"
    with pytest.raises(RunError, match="no kernels for GTX 1080"):
        devices("cuda", [(6, 1)])


def test_room_on_a_gpu_is_counted_for_each_host(devices):
    assert devices("auto", [(8, 0)], "aabba") == "cuda:0 cuda:0 cuda:0 cuda:0 cpu"
    assert devices("cuda", [(8, 0)] * 2, "abab") == "cuda:0 cuda:0 cuda:1 cuda:1"
    with pytest.raises(RunError, match="room for 2"):
        devices("cuda", [(8, 0)], "aaa")


def test_ray_shares_fit_although_a_fraction_cannot_span_two_gpus():
    for sizes, participants, most in product(([1], [2], [1, 1], [4, 3], [16, 7, 7]), range(1, 70), (1, 4)):
        share = fair_share(sum(sizes), participants, min(most, max(sizes)), len(sizes))
        if share < 1:
            assert sum(sizes) * (10_000 // round(share * 10_000)) >= participants
        else:
            assert share <= most and sum(size // share for size in sizes) >= participants
    assert fair_share(2, 3, 1, 1) == 0.5


def test_progress_names_the_first_metric(run, monkeypatch, capsys):
    plan = run(PAIR).plan
    records = iter({"[psnr]": value, "accuracy": 0.5} for value in (20.0, 30.0))
    monkeypatch.setattr(
        "waflnet.core.storage.journal.read",
        lambda *_: [(SimpleNamespace(round=2, metrics=next(records), missed=[]), 1)],
    )
    statuses = Watcher(plan, plan.roles).poll()
    Monitor(plan, Display()).take(json.loads(json.dumps({"status": statuses}, default=vars)))
    assert capsys.readouterr().out == "round 2/2  mean [psnr] 25.000\n"
