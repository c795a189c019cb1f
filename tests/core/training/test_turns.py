"""Turns among sibling processes."""

import os
import subprocess
import sys

import pytest

from waflnet.core.training import turns

HOLDER = """
import fcntl, sys
file = open(sys.argv[1], "ab")
fcntl.lockf(file, fcntl.LOCK_EX, 2, int(sys.argv[2]))
print(flush=True)
input()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="there are no turns elsewhere")
def test_one_waits_while_all_turns_are_taken_and_gets_that_of_a_holder_who_dies(tmp_path, monkeypatch):
    monkeypatch.setenv("WAFLNET_CACHE", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr(turns, "derive", lambda *_: 7)
    naps = []

    def nap(seconds):
        naps.append(seconds)
        if len(naps) == 6:
            holder.kill()
            holder.wait()

    with turns.turn():
        pass
    command = [sys.executable, "-c", HOLDER, tmp_path / "locks/turns", "7"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        monkeypatch.setattr(turns.time, "sleep", nap)
        with turns.turn():
            assert len(naps) == 6
