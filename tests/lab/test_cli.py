"""How a command ends. Some pairs of Typer's releases and Click's get usage errors wrong."""

import subprocess
import sys

import pytest
from support import WAFLNET


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["resume"], "Missing argument"),
        (["resume", "folder", "--rounds=0"], "Invalid value"),
        (["run", "--otu=here"], "No such option"),
    ],
)
def test_a_wrong_command_line_is_a_usage_error(words, complaint, tmp_path):
    done = subprocess.run([*WAFLNET, *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith(f"Usage: waflnet {words[0]}")
    assert complaint in done.stderr


TERMINATED_TWICE = """
import signal
from waflnet.cli import commands

@commands.app.command()
def work():
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.raise_signal(signal.SIGTERM)
        print("cleaned up", flush=True)

commands.main()
"""


def test_a_second_sigterm_does_not_break_off_the_cleaning_up(tmp_path):
    command = [sys.executable, "-c", TERMINATED_TWICE, "work"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "cleaned up\n")
    assert "interrupted" in done.stderr
