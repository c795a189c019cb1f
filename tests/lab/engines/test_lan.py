"""Runs across machines: by SSH between network namespaces, and by hand from bundles."""

import ctypes
import json
import os
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from command import Command
from lan import Lan, require, sh
from support import WAFLNET, assert_same_bits, wait_until

import waflnet
from waflnet.api import DegradedRun
from waflnet.cli.bundles import collect_bundles, write_bundles
from waflnet.core.runtime.plan import Plan
from waflnet.core.scenario import Host
from waflnet.core.storage.folder import RunFolder
from waflnet.engines.remote.placement import place
from waflnet.engines.remote.transfer import Mirror, put
from waflnet.planning.stored_scenario import write_scenario

ODD = "a b'$(x)"
SCENARIO = {
    "rounds": 8,
    "topology": {"edges": [["0", "1"], ["1", "2"], ["2", ODD]]},
    "data": {"partition": "iid", "per_node": 64},
    "server": {"defense": "median"},
    "attackers": [{"id": "-m", "attack": "sign-flip", "targets": ["0", "server"], "samples": 64}],
    "evaluate": {"every": 4},
    "checkpoint": {"every": 2},
}
KERNELS = ("OPENBLAS_", "MKL_", "ONEDNN_", "ATEN_CPU_", "NPY_", "NUMBA_CPU_")
QUIET = {"quiet": True, "report": False}
#: Holds everybody in round 5 for as long as a file exists, and keeps a count that must survive a resume.
GATE = """
import pathlib, time, waflnet

class Gate(waflnet.Defense):
    def __init__(self, hold):
        self.hold, self.calls = hold, 0

    def adjust(self, models, context):
        while context.round == 5 and pathlib.Path(self.hold).exists():
            time.sleep(0.02)
        self.calls += 1
        return models * (1 - 0.01 * self.calls)
"""


class Machines:
    """The launcher's, and two with an sshd."""

    def __init__(self, lan, home):
        self.lan, self.home = lan, home
        self.temps = {number: home / f"temp{number}" for number in (1, 2)}
        (home / "odd $dir").mkdir()
        (program := home / "odd $dir" / "waflnet").symlink_to(Path(sys.executable).with_name("waflnet"))
        self.hosts = [
            {"address": lan.addresses[n], "ssh": f"lab{n}", "command": str(program)} for n in (1, 2)
        ]
        for name in ("host", "user"):
            sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / name)
        (home / "known").write_text(f"lab {(home / 'host.pub').read_text()}")
        (home / "config").write_text(
            f"Host stranger\n HostName {lan.addresses[1]}\n HostKeyAlias new\n StrictHostKeyChecking no\n"
            + "".join(f"Host lab{n}\n HostName {lan.addresses[n]}\n" for n in (1, 2))
            + f"Host *\n HostKeyAlias lab\n IdentityFile {home}/user\n UserKnownHostsFile {home}/known\n"
        )
        # ssh finds the user's configuration by the password file, which a test must leave alone.
        (ssh := home / "bin" / "ssh").parent.mkdir()
        ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {home}/config "$@"\n')
        ssh.chmod(0o755)
        os.makedirs("/run/sshd", exist_ok=True)
        # These choose the numerical kernels, and so the last bits. A login by SSH does not inherit them.
        kernels = [f"{name}={value}" for name, value in os.environ.items() if name.startswith(KERNELS)]
        self.servers = []
        for number, temp in self.temps.items():
            temp.mkdir()
            options = [
                f"ListenAddress={lan.addresses[number]}",
                f"AuthorizedKeysFile={home}/user.pub",
                f"SetEnv=TMPDIR={temp} WAFLNET_CACHE={home}/empty-cache HOME={home} {shlex.join(kernels)}",
                *("StrictModes=no", "PidFile=none", "UsePAM=yes", "PasswordAuthentication=no"),
            ]
            command = [shutil.which("sshd"), "-D", "-f", "/dev/null", "-h", home / "host"]
            self.servers.append(
                subprocess.Popen(lan.on(number, *command, *(f"-o{each}" for each in options)))
            )
            wait_until(lambda n=number: ":22 " in sh(*lan.on(n, "ss", "-ltn")))

    def start(self, function, *arguments, **options):
        """In a thread that lives on the launcher's machine."""

        def call():
            with open(f"/run/netns/{self.lan.names[0]}") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return function(*arguments, **options, **QUIET, engine="ssh")

        pool = ThreadPoolExecutor(1)
        future = pool.submit(call)
        pool.shutdown(wait=False)
        return future

    def at_work(self, number):
        found = []
        for process in self.lan.processes(number):
            with suppress(psutil.Error):
                found += [process] * ("sshd" not in process.name())
        return found

    def folders(self, number):
        return list(self.temps[number].glob("waflnet-*"))

    def assert_clean(self):
        wait_until(lambda: not any(self.at_work(n) or self.folders(n) for n in (1, 2)), 15)


@pytest.fixture(scope="module")
def all_machines(tmp_path_factory):
    require("sshd", "ssh", "nft")
    with Lan(3) as lan, pytest.MonkeyPatch.context() as patch:
        made = Machines(lan, tmp_path_factory.mktemp("lan"))
        patch.setenv("PATH", f"{made.home}/bin:{os.environ['PATH']}")
        yield made
    for server in made.servers:
        server.wait()


@pytest.fixture
def machines(all_machines):
    yield all_machines
    for number in (1, 2):
        all_machines.lan.drop(number)


@pytest.fixture
def gated(machines, tmp_path):
    (tmp_path / "gate.py").write_text(GATE)
    defense = {"kind": f"{tmp_path}/gate.py:Gate", "hold": str(tmp_path / "hold")}
    return SCENARIO | {"gossip": {"defense": defense}, "hosts": machines.hosts, "faults": {"timeout": 1}}


def at_round_4(out):
    return len([*out.glob("parts/*/checkpoint-4.pt")]) == 6


@pytest.mark.extras
def test_the_control_run_is_played_on_the_same_hosts(machines, run, tmp_path):
    scenario = SCENARIO | {"attackers": [SCENARIO["attackers"][0] | {"rounds": [4, 8]}], "control": True}
    result = machines.start(waflnet.run, scenario | {"hosts": machines.hosts}, tmp_path / "lan").result(300)
    assert_same_bits(result.control, run(SCENARIO | {"attackers": []}))
    machines.assert_clean()


@pytest.mark.extras
def test_a_host_that_is_cut_off_degrades_the_run_and_a_resume_through_loss_repairs_it(
    machines, gated, run, tmp_path
):
    expected, out = run(gated), tmp_path / "lan"
    (tmp_path / "hold").touch()
    with pytest.warns(DegradedRun):
        launcher = machines.start(waflnet.run, gated, out)
        wait_until(lambda: at_round_4(out) or (launcher.done() and launcher.result()))
        (remote,) = machines.folders(2)
        assert stat.S_IMODE(remote.stat().st_mode) == 0o700
        assert len([*remote.rglob("secret.key")]) == 3
        machines.lan.drop(2, "iifname eth0")
        (tmp_path / "hold").unlink()
        degraded = launcher.result(60)
    lost = set(place(degraded.scenario.hosts, degraded.plan.roles)[1])
    assert degraded.status == "degraded"
    assert lost <= set(degraded.summary["unfinished"])
    assert not machines.folders(1)

    machines.lan.drop(2)
    wait_until(lambda: not machines.at_work(2), 30)
    assert [*remote.rglob("checkpoint-*.pt")]
    assert not [*remote.rglob("secret.key"), *remote.glob("plan/data")]
    with pytest.warns(DegradedRun):
        joined = collect_bundles([out, remote], tmp_path / "joined", **QUIET)
    assert joined.summary["rounds_completed"] > degraded.summary["rounds_completed"]
    shutil.rmtree(remote)

    (tmp_path / "gate.py").unlink()  # the hosts have only the copy that travels
    stored = Plan.open(RunFolder(out))
    stored.scenario.faults.timeout = 8  # TCP's retransmissions take their time
    stored.save()
    write_scenario(stored)
    for number in (1, 2):
        machines.lan.drop(number, "iifname eth0 numgen inc mod 25 == 0")
    resumed = machines.start(waflnet.resume, out).result(120)
    assert resumed.status == "finished"
    assert_same_bits(resumed, expected)
    assert not [*out.rglob("secret.key")]
    machines.assert_clean()


@pytest.mark.extras
def test_ctrl_c_gathers_and_cleans_up(machines, gated, tmp_path, capfd):
    (tmp_path / "gate.py").write_text(GATE.replace("self.calls += 1", "breakpoint()"))
    (file := tmp_path / "scenario.yaml").write_text(json.dumps(gated))
    (tmp_path / "hold").touch()
    command = machines.lan.on(0, *WAFLNET, "deploy", file, "--out", out := tmp_path / "lan")
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job would ignore Ctrl-C
    with subprocess.Popen(command, start_new_session=True, preexec_fn=listen) as launcher:
        wait_until(lambda: at_round_4(out) or launcher.poll() is not None)
        assert not [*out.rglob("secret.key")]  # a kill would leave none here
        os.killpg(launcher.pid, signal.SIGINT)
        assert launcher.wait(30) == 1
    assert "is skipped: only the local engine has a prompt" in capfd.readouterr().err
    stopped = waflnet.load(out)
    assert (stopped.status, stopped.summary["rounds_completed"]) == ("interrupted", 4)
    machines.assert_clean()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ssh": "stranger"}, "cannot use host 192.0.2.2: .*Host key verification failed"),
        ({"address": "192.0.2.1", "ssh": None}, "cannot use host 192.0.2.1: .*Connection refused"),
        ({"command": "~/nowhere"}, "cannot use host 192.0.2.2: .*Install waflnet there"),
        ({"command": "old"}, "host 192.0.2.2 has waflnet 0.0.1, but this machine has"),
        ({"port": 22}, "host 192.0.2.2: cannot listen on 192.0.2.2 port 22"),
        ({"bind": "127.0.0.1"}, r"host 192.0.2.2 cannot reach 192.0.2.2 port 7700 \(Connection refused"),
    ],
)
@pytest.mark.extras
def test_a_host_that_cannot_take_part_is_named(machines, tmp_path, change, message):
    if change.get("command") == "old":
        hello = json.dumps({"hello": {"waflnet": "0.0.1"}, "folder": "", "forks": True})
        (old := tmp_path / "old").write_text(f"#!/bin/sh\necho Welcome\necho '{hello}'\ncat >/dev/null\n")
        old.chmod(0o755)
        change = {"command": str(old)}
    scenario = {"topology": {"kind": "line", "nodes": 2}, "hosts": [machines.hosts[0] | change]}
    with pytest.raises(waflnet.RunError, match=message):
        machines.start(waflnet.run, scenario, tmp_path / "lan").result(60)
    machines.assert_clean()


@pytest.mark.parametrize(
    ("hosts", "message"),
    [
        ([], "hosts: name the machines"),
        (["-oProxyCommand=x"], "address is a host name"),
        (["localhost:22"], "without a port"),
        ([{"address": "localhost", "ssh": "-oProxyCommand=x"}], "takes no options"),
        ([{"address": "localhost", "participants": ["0", "sever"]}], "Did you mean 'server'"),
        ([{"address": "localhost", "participants": "0"}], "would run nowhere"),
        ([{"address": "localhost", "participants": "0"}] * 2, r"is on hosts\[0\] already"),
        (["localhost", "LOCALHOST"], "no port 7700 to spare"),
    ],
)
def test_bad_hosts_are_refused(tmp_path, hosts, message):
    with pytest.raises(waflnet.InputError, match=message):
        write_bundles(SCENARIO | {"hosts": hosts}, tmp_path / "bundles", quiet=True)
    assert not (tmp_path / "bundles").exists()


def test_those_not_named_are_dealt_in_blocks():
    hosts = [Host.model_validate(h) for h in ("me@a", {"address": "127.0.0.2", "participants": ["2"]}, "c")]
    placed = place(hosts, list("01234"))
    assert [list(own) for own in placed] == [["0", "1"], ["2"], ["3", "4"]]
    assert (placed[0]["1"].host, placed[0]["1"].port, placed[1]["2"].bind) == ("a", 7701, "127.0.0.2")


def loopback_hosts(*groups):
    with socket.create_server(("127.0.0.2", 0)) as probe:
        port = probe.getsockname()[1]
    return [{"address": f"127.0.0.{n}", "port": port, "participants": ids} for n, ids in enumerate(groups, 2)]


@pytest.mark.slow
def test_bundles_started_by_hand_give_the_same_bits_and_a_stray_one_is_named(run, engine, tmp_path):
    scenario = {"rounds": 12, "topology": {"kind": "line", "nodes": 2}, "data": SCENARIO["data"]}
    scenario |= {"checkpoint": {"every": 1}, "clock": {"mode": "async", "train_seconds": {"0": 30}}}
    scenario["hosts"] = loopback_hosts(["0"], ["1"])
    first, second = write_bundles(scenario, tmp_path / "bundles", quiet=True)
    stray = write_bundles(scenario, tmp_path / "again", quiet=True)[0]
    with pytest.raises(waflnet.InputError, match="nothing has run"):
        collect_bundles([tmp_path / "bundles"], tmp_path / "out")

    with Command("node", ".", cwd=second) as waiting:
        with Command("node", ".", cwd=stray):
            wait_until(lambda: "another `waflnet deploy`" in waiting.output)
            assert "Waiting for node 0 at 127.0.0.2" in waiting.output
        with Command("node", ".", cwd=first) as late:
            assert (waiting.wait(), late.wait()) == (0, 0)

    assert RunFolder(first).checkpoints("0") == RunFolder(second).checkpoints("1") == [0, 1, 2, 4, 8, 11, 12]
    collected = collect_bundles([tmp_path / "bundles"], tmp_path / "out", **QUIET)
    assert collected.status == "finished"
    assert_same_bits(collected, run(scenario))
    assert not [*collected.path.rglob("secret.key")]
    with pytest.raises(waflnet.InputError, match=r"again.* comes from another deploy"):
        collect_bundles([second, stray], tmp_path / "mixed")
    other = write_bundles(scenario | {"seed": 2}, tmp_path / "other", quiet=True)[0]
    with pytest.raises(waflnet.InputError, match=r"other.* holds another scenario"):
        collect_bundles([second, other], tmp_path / "mixed")
    with pytest.warns(DegradedRun):
        assert collect_bundles([second], tmp_path / "half", **QUIET).summary["unfinished"] == {"0": 0}
    assert_same_bits(waflnet.resume(tmp_path / "half", engine=engine, **QUIET), collected)


def test_the_mirror_follows_a_journal_that_was_written_over(tmp_path):
    source, copy = RunFolder(tmp_path / "there"), tmp_path / "here"
    source.part("0").mkdir(parents=True)
    mirror, random, text = Mirror(source, ["0"]), np.random.default_rng(0), b""
    for _ in range(30):
        text = text[: random.choice([len(text), random.integers(len(text) + 1)])]
        source.journal("0").write_bytes(text := text + random.bytes(random.choice([0, 50, 9000, 1_100_000])))
        for _, piece in mirror.changes():
            put(copy, piece)
        assert (copy / "journal.msgpack").read_bytes() == text
    assert not list(mirror.changes())
