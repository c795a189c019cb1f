"""The `waflnet` command in a real process, which is spared the seconds that importing torch takes."""

import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

CONTEXT = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
CONTEXT.set_forkserver_preload(
    [
        f"waflnet.{name}"
        for name in ("cli.commands", "core.training.stack", "engines.roles", "planning.planner")
    ]
)


class Command:
    """It starts at once, in a process group of its own. As a context, it is killed at the end."""

    def __init__(self, *words, cwd="."):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "output")
        self._log.touch()
        arguments = list(map(str, words)), cwd, dict(os.environ), self._log
        self._process = CONTEXT.Process(target=_main, args=arguments)
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    @property
    def output(self):
        """Both streams, so far."""
        return self._log.read_text("utf-8")

    def wait(self, seconds=60):
        """The exit status, or None if it still runs."""
        self._process.join(seconds)
        return self._process.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()


def _main(words, cwd, environment, log):
    from waflnet.cli import main

    if sys.platform != "win32":
        os.setpgid(0, 0)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # tests in the background ignore both
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["waflnet", *words]
    main()
