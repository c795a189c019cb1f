"""The `waflnet` command."""

import sys
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from waflnet.engines.local import head_start


def main() -> None:
    """A command that plays on this machine has its fork server load torch while the rest is read."""
    command, *words = sys.argv[1:] or ["--help"]
    elsewhere = any(word.startswith(("--engine", "--help")) for word in words)
    with head_start() if command in ("run", "resume", "branch") and not elsewhere else nullcontext():
        from waflnet.cli import commands

        commands.main()


def __getattr__(name: str) -> Any:
    if name == "app":
        return import_module("waflnet.cli.commands").app
    raise AttributeError(f"module 'waflnet.cli' has no attribute {name!r}")
