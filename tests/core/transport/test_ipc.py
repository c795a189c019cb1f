"""The folder of the Unix sockets, and runs on both transports."""

import csv
import os
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from waflnet.core.transport import ipc

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows uses TCP")
HOLDER = """
import sys, time
from waflnet.core.transport.ipc import private_folder
with private_folder(2) as folder:
    print(folder, flush=True)
    time.sleep(60)
"""
WHERE = """
import psutil, waflnet
class Where(waflnet.Defense):
    def weigh(self, models, context):
        context.notes += [str(c.laddr) for c in psutil.Process().net_connections("all") if c.laddr][:1]
"""


def test_the_folder_is_private_and_goes_with_its_launch():
    with ipc.private_folder(3) as folder:
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        ends = [ipc.Ipc(folder, number) for number in range(3)]
        assert ends[0].identify([b"2", ends[2]._password(0)]) == 2
        assert len({end._password(peer) for end in ends for peer in range(3)}) == 6
    assert not folder.exists()


@pytest.mark.parametrize("name", ["long" * 30, "missing/folder", "ünïcode"])
def test_an_unfit_temporary_folder_is_passed_over(name, tmp_path, monkeypatch):
    if "/" not in name:
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    with ipc.private_folder(2) as folder:
        assert folder.parent == Path("/tmp")
    assert not [*tmp_path.glob("*/*")]


def test_windows_has_none(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with ipc.private_folder(2) as folder:
        assert folder is None


def test_the_folder_of_a_killed_launch_is_removed_and_that_of_a_live_one_stays():
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdout=subprocess.PIPE, text=True) as holder:
        folder = Path(holder.stdout.readline().strip())
        ipc.remove_abandoned()
        was_spared = (folder / "0.passwords").exists()
        os.kill(holder.pid, signal.SIGKILL)
    with ipc.private_folder(2):
        assert was_spared
        assert not folder.exists()


def _events(run):
    return csv.DictReader((run.path / "events.csv").read_text().splitlines())


def test_both_transports_give_the_same_bits(run, tmp_path):
    (tmp_path / "where.py").write_text(WHERE)
    scenario = {
        "rounds": 2,
        "topology": {"kind": "line", "nodes": 2},
        "data": {"partition": "iid", "per_node": 32},
        "server": {"defense": f"{tmp_path}/where.py:Where"},
    }
    unix, tcp = run(scenario), run(scenario | {"transport": "tcp"})
    places = [{row["detail"] for row in _events(each)} for each in (unix, tcp)]
    assert places[0] and all(ipc.PREFIX in place and not Path(place).parent.exists() for place in places[0])
    assert places[1] and all("127.0.0.1" in place for place in places[1])
    for id in ("0", "1", "server"):
        first, second = (torch.load(each.path / f"models/{id}.pt") for each in (unix, tcp))
        assert all(torch.equal(first[name], second[name]) for name in first)
