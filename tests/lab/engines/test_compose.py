"""The Compose file, and its launcher with processes in place of containers."""

import json
import re
import socket
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command import Command
from ruamel.yaml import YAML
from support import ROOT, assert_same_bits, wait_until

import waflnet
from waflnet.core.storage.folder import RunFolder
from waflnet.core.transport.network import Address, Network
from waflnet.core.transport.sockets import Sockets
from waflnet.engines.compose.compose_file import compose_text, service_names, write_compose, write_context
from waflnet.engines.compose.containers import ContainerEngine

PAIR = {"rounds": 4, "topology": {"kind": "line", "nodes": 2}, "data": {"partition": "iid", "per_node": 64}}


def test_the_committed_file_is_the_commands_output():
    assert (ROOT / "docker-compose.yml").read_text() == compose_text(None, ".")


def test_one_image_no_ports_and_a_volume_of_its_own_for_each_participant():
    services = YAML(typ="safe", pure=True).load(ROOT / "docker-compose.yml")["services"]
    assert len({service["image"] for service in services.values()}) == 1
    assert [name for name, service in services.items() if "build" in service] == ["launcher"]
    assert not any("ports" in service for service in services.values())
    participants = {name: service for name, service in services.items() if name not in ("launcher", "result")}
    roles = [service["command"][0] for service in participants.values()]
    assert (roles.count("node"), roles.count("server"), roles.count("attacker")) == (10, 1, 4)
    for name, service in participants.items():
        assert service["volumes"] == [f"{name}:/bundle"]
        assert "user" not in service


def test_nothing_that_a_plain_up_starts_waits_for_the_end_of_the_run():
    """Or else `up -d` would wait too."""
    services = YAML(typ="safe", pure=True).load(ROOT / "docker-compose.yml")["services"]
    waits = {"launcher": {"condition": "service_completed_successfully"}}
    assert [each.get("profiles") for each in services.values() if each.get("depends_on") == waits] == [
        ["status"]
    ]


def test_any_ids_give_distinct_host_names():
    ids = ["a b", "a$b", "A-B", "a-b-2", "ノード", "$", "x" * 64, "x" * 63]
    names = service_names(dict.fromkeys(ids, "attacker")).values()
    assert len(set(names)) == len(ids)
    assert all(re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name) for name in names)


def test_files_outside_the_scenarios_folder_are_mounted_and_dollars_stay_text(tmp_path):
    for folder in ("my $HOME", "code", "data"):
        (tmp_path / folder).mkdir()
    (tmp_path / "code/own.py").write_text("")
    (tmp_path / "data/trace.csv").write_text("a $b,c\n")
    np.savez(tmp_path / "data/own.npz")
    scenario = {"topology": "../data/trace.csv", "data": "../data/own.npz", "model": "../code/own.py:Net"}
    (file := tmp_path / "my $HOME/s.yaml").write_text(json.dumps(scenario))
    write_compose(file, out := tmp_path / "compose.yml")
    launcher = YAML(typ="safe", pure=True).load(out)["services"]["launcher"]
    mounts = [each for each in launcher["volumes"] if isinstance(each, dict)][1:]
    names = ("code", "data/own.npz", "data/trace.csv", "my $$HOME")
    assert [(m["source"], m["target"], m["read_only"]) for m in mounts] == [
        (f"{tmp_path}/{name}", f"{tmp_path}/{name}", True) for name in names
    ]
    assert launcher["command"] == ["containers", f"{tmp_path}/my $$HOME/s.yaml"]


def test_participants_see_the_files_of_a_dataset_unless_theirs_are_private(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    mount = {"type": "bind", "source": str(photos), "target": str(photos), "read_only": True}
    for private, mounts in (({}, [mount]), ({"a": "a.npz", "b": "b.npz"}, [])):
        data = {"name": "own.py:Photos", "options": {"root": "photos"}, "private": private}
        (file := tmp_path / "s.yaml").write_text(json.dumps({"topology": [["a", "b"]], "data": data}))
        services = YAML(typ="safe", pure=True).load(compose_text(file, "."))["services"]
        assert services["node-b"]["volumes"] == ["node-b:/bundle", *mounts]


def test_an_id_that_looks_like_a_path_is_not_mounted(tmp_path):
    scenario = {
        "topology": [["/usr", "${HOME}"]],
        "attackers": [{"id": "/etc", "attack": "rmp", "targets": "/usr"}],
    }
    (file := tmp_path / "s.yaml").write_text(json.dumps(scenario))
    text = compose_text(file, ".")
    volumes = YAML(typ="safe", pure=True).load(text)["services"]["launcher"]["volumes"]
    assert [each["target"] for each in volumes if isinstance(each, dict)] == ["/datasets", str(tmp_path)]
    assert "${HOME}" not in text


def test_somebody_elses_compose_file_is_kept(tmp_path):
    (out := tmp_path / "docker-compose.yml").write_text("services: {}\n")
    with pytest.raises(waflnet.InputError, match="not written by waflnet"):
        write_compose(None, out)
    assert out.read_text() == "services: {}\n"


def test_without_a_clone_the_image_is_built_from_the_installed_package(tmp_path):
    write_context(tmp_path / "context")
    build = YAML(typ="safe", pure=True).load(ROOT / "docker-compose.yml")["services"]["launcher"]["build"]
    assert (tmp_path / "context/Dockerfile").read_text() == (ROOT / build["dockerfile"]).read_text()
    assert (tmp_path / "context/waflnet/demo.yaml").is_file()
    needs = tomllib.loads((tmp_path / "context/pyproject.toml").read_text())["project"]["dependencies"]
    assert any(need.startswith("torch>=") for need in needs)
    assert not any(need.startswith("ray") for need in needs)


class OnLoopback(ContainerEngine):
    def addresses(self, names):
        with socket.create_server(("127.0.0.2", 0)) as probe:
            port = probe.getsockname()[1]
        return {id: Address(host=f"127.0.0.{number}", port=port) for number, id in enumerate(names, 2)}

    def hand_over(self, bundle):
        assert len([*bundle.rglob("secret.key")]) == 1


@pytest.fixture
def up(run, tmp_path):
    volumes, processes = [tmp_path / "volumes" / f"node-{id}" for id in (0, 1)], []
    for volume in volumes:
        volume.mkdir(parents=True)
    (volumes[0] / "error").write_text("left by a launcher that was killed")

    def start(scenario):
        volumes[:] = sorted((tmp_path / "volumes").iterdir())
        with ThreadPoolExecutor(1) as pool:
            launcher = pool.submit(run, scenario, engine=OnLoopback(tmp_path / "volumes", tmp_path / "ready"))
            wait_until(lambda: (tmp_path / "ready").exists() or launcher.done())
            processes.extend(Command(each.name.partition("-")[0], each, "--attended") for each in volumes)
        return launcher, [process.wait(10) for process in processes]

    yield start
    for process in processes:
        process.kill()
    assert not [path for volume in volumes for path in volume.iterdir()]


@pytest.mark.slow
def test_attended_participants_give_the_same_bits(up, run):
    launcher, codes = up(PAIR)
    assert codes == [0, 0]
    assert_same_bits(launcher.result(), run(PAIR))


@pytest.mark.long
def test_attended_participants_go_on_with_the_control_run(up, run, tmp_path):
    (tmp_path / "volumes/node-1").rename(tmp_path / "volumes/attacker-1")
    launcher, codes = up(PAIR | {"attackers": {"id": 1, "attack": "rmp", "honest_until": 2}, "control": True})
    assert codes == [0, 0]
    assert (
        launcher.result().control.accuracy["0"] == run(PAIR).accuracy["0"] != launcher.result().accuracy["0"]
    )


@pytest.mark.slow
def test_a_failing_participant_ends_the_others(up, tmp_path):
    (tmp_path / "own.py").write_text(
        "import os, time, waflnet\n"
        "class Bad(waflnet.Defense):\n"
        "    def adjust(self, models, context):\n"
        "        if 'node-0' in os.sys.argv[2]:\n"
        "            time.sleep(600)\n"
        "        raise KeyError('mine')\n"
    )
    launcher, codes = up(PAIR | {"gossip": {"defense": f"{tmp_path}/own.py:Bad"}})
    assert codes == [1, 1]
    with pytest.raises(waflnet.RunError, match=r"(?s)node 1 failed.*own\.py.*mine"):
        launcher.result()


def test_a_name_that_is_slow_to_resolve_holds_up_nobody_and_is_tried_again(tmp_path, monkeypatch):
    """As a stopped container's is."""
    back, real = threading.Event(), socket.gethostbyname

    def look_up(host):
        if host != "node-late":
            return real(host)
        if not back.is_set():
            back.wait(30)
            raise socket.gaierror
        return "127.0.0.1"

    monkeypatch.setattr(socket, "gethostbyname", look_up)
    folder = RunFolder(tmp_path)
    addresses = {"a": Address(), "b": Address(), "late": Address(host="node-late", bind="127.0.0.1")}
    network = Network.create(folder, "", addresses)
    ends = {id: Sockets(id, network.secret_key(folder, id), network, 1000) for id in addresses}
    ends["a"].learn_ports(network.with_ports({id: end.port for id, end in ends.items()}))

    def arrives(peer):
        ends["a"].send(peer, [b"hello"])
        return [sender for sender, _ in ends[peer].receive(0.05)]

    try:
        began = time.monotonic()
        assert not arrives("late")
        assert wait_until(lambda: arrives("b"), 10)[0] == "a"
        assert time.monotonic() - began < 10
        back.set()
        assert wait_until(lambda: arrives("late"), 10)[0] == "a"
    finally:
        for end in ends.values():
            end.close()
