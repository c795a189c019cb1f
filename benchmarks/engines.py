"""The WAFL paper's workload on each engine: local, over SSH on two hosts, and on two Ray nodes.

All hosts are this machine's loopback, so the engines' own cost shows, without a network's. It runs in
namespaces of its own, which nothing leaves or outlives. It needs Linux, root, OpenSSH and the `ray` extra.

python benchmarks/engines.py [local ssh ray] [--rounds N]
"""

import argparse
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from growth import descendants_seconds

import waflnet

HOSTS = ("127.0.0.2", "127.0.0.3")
PROGRAMS = Path(sys.executable).parent


def sh(*command: object) -> None:
    subprocess.run([*map(str, command)], check=True, stdout=subprocess.DEVNULL)


def start_ssh(home: Path) -> None:
    """One key serves the hosts and the user. The user's own configuration is left alone."""
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / "key")
    Path("known").write_text(f"* {Path('key.pub').read_text()}")
    options = f"-F /dev/null -i {home}/key -o UserKnownHostsFile={home}/known"
    Path("ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} {options} "$@"\n')
    Path("ssh").chmod(0o755)
    os.environ["PATH"] = f"{home}:{os.environ['PATH']}"
    os.makedirs("/run/sshd", exist_ok=True)
    settings = (f"AuthorizedKeysFile={home}/key.pub", "StrictModes=no", "PidFile=none", "UsePAM=yes")
    sh(shutil.which("sshd"), "-f", "/dev/null", "-h", home / "key", *(f"-o{each}" for each in settings))


def start_ray(home: Path) -> None:
    os.environ["RAY_ADDRESS"] = head = f"{HOSTS[0]}:6379"
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    start = [PROGRAMS / "ray", "start", "--disable-usage-stats", "--num-cpus=1"]
    start.append("--object-store-memory=80000000")
    sh(*start, f"--node-ip-address={HOSTS[0]}", "--head", "--include-dashboard=false", f"--temp-dir={home}")
    ports = ("--min-worker-port=20000", "--max-worker-port=20999")
    sh(*start, f"--node-ip-address={HOSTS[1]}", f"--address={head}", *ports)


def measure(engine: str) -> tuple[float, float, float]:
    """Seconds a round, of the whole command, and of processor time in all processes."""
    out, began, cpu = f"runs/{engine}", time.perf_counter(), descendants_seconds()
    sh(PROGRAMS / "waflnet", "run", "scenario.yaml", "--out", out, "--engine", engine, "--no-report")
    wall, cpu = time.perf_counter() - began, descendants_seconds() - cpu
    return waflnet.load(out).summary["seconds_per_round"], wall, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=["local", "ssh", "ray"])
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    if os.getpid() != 1:
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvp(apart[0], [*apart, sys.executable, *sys.argv])
    sh("ip", "link", "set", "lo", "up")
    hosts = [{"address": host, "command": str(PROGRAMS / "waflnet")} for host in HOSTS]
    scenario = {"topology": "line", "data": "mnist", "rounds": arguments.rounds, "hosts": hosts}
    print("| Engine | Seconds a round | Seconds in all | Processor seconds |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, chdir(home):
        Path("scenario.yaml").write_text(json.dumps(scenario))
        waflnet.run("scenario.yaml", "warm-up", overrides=["rounds=1"], quiet=True, report=False)
        first = None
        for engine in arguments.engines:
            if start := {"ssh": start_ssh, "ray": start_ray}.get(engine):
                start(Path(home))
            times = measure(engine)
            first = first or times
            cells = (f"{own:.3g} ({own / other:.2f}×)" for own, other in zip(times, first, strict=True))
            print(f"| {engine} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
