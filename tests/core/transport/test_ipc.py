"""The folder of the Unix sockets, and runs on both transports."""

import csv
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import zmq
from zmq.utils.monitor import recv_monitor_message

from waflnet.core.transport import ipc
from waflnet.core.transport.network import Address
from waflnet.engines.host.channel import Channel
from waflnet.engines.remote.hosts import HostGroup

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


def test_a_connection_gets_the_send_buffer_that_zeromq_does_not_give_it():
    with ipc.private_folder(2) as folder, zmq.Context() as context, socket.socket(socket.AF_UNIX) as peer:
        peer.bind(str(folder / "0"))
        peer.listen()
        with context.socket(zmq.PUSH) as push, push.get_monitor_socket(zmq.EVENT_CONNECTED) as events:
            push.sndbuf, push.linger = ipc.SEND_BUFFER, 0
            (sender := ipc.Ipc(folder, 1)).connect(push, 0)
            descriptor = int(recv_monitor_message(events)["value"])
            push.disable_monitor()
            with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as end:
                before = end.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
                sender.widen_buffers()
                assert end.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) > before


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


def _scenario(tmp_path):
    (tmp_path / "where.py").write_text(WHERE)
    return {
        "rounds": 2,
        "topology": {"kind": "line", "nodes": 2},
        "data": {"partition": "iid", "per_node": 32},
        "server": {"defense": f"{tmp_path}/where.py:Where"},
    }


def _events(run):
    return csv.DictReader((run.path / "events.csv").read_text().splitlines())


def test_both_transports_give_the_same_bits(run, tmp_path):
    scenario = _scenario(tmp_path)
    unix, tcp = run(scenario), run(scenario | {"transport": "tcp"})
    places = [{row["detail"] for row in _events(each)} for each in (unix, tcp)]
    assert places[0] and all(ipc.PREFIX in place and not Path(place).parent.exists() for place in places[0])
    assert places[1] and all("127.0.0.1" in place for place in places[1])
    for id in ("0", "1", "server"):
        first, second = (torch.load(each.path / f"models/{id}.pt") for each in (unix, tcp))
        assert all(torch.equal(first[name], second[name]) for name in first)


class OneHost:
    """What SSH and Ray do with a single machine."""

    def launch(self, plan, monitor):
        group = HostGroup()
        try:
            host = group.add(
                "host", lambda deliver: Channel([sys.executable, "-m", "waflnet", "host"], deliver)
            )
            host.addresses = {id: Address() for id in plan.roles}
            group.check_versions([host], 60)
            group.launch(plan, monitor)
        finally:
            group.close()


@pytest.mark.long
def test_a_single_remote_host_uses_unix_sockets(run, tmp_path):
    remote = run(_scenario(tmp_path), engine=OneHost())
    (place,) = {row["detail"] for row in _events(remote)}
    assert ipc.PREFIX in place
    assert not Path(place).parent.exists()
