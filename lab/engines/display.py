"""Live progress: a bar on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LINE_EVERY = 2.0
#: A sweep has several runs at once, but there is one terminal.
_terminal = threading.Lock()
_bars: set[Progress] = set()


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self._console = Console(
            file=sys.stdout, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._bar: Progress | None = None
        self._first: tuple[float, int] | None = None
        self._line = (0.0, -1)

    def say(self, text: str) -> None:
        with _terminal:
            self._console.print(printable(text))

    def warn(self, text: str) -> None:
        with _terminal:
            self._console.print(printable(text), style="bold yellow")

    def progress(
        self, round: int, rounds: int, metric: tuple[str, float] | None, whose: str = "mean"
    ) -> None:
        """`metric` is the name of the task's headline metric, and its mean over the nodes or the server's."""
        now = time.monotonic()
        if round < 0:
            return
        began, first = self._first = self._first or (now, round)
        text = f"round {round}/{rounds}" + (f"  {whose} {metric_text(metric)}" if metric else "")
        if first < round < rounds:
            text += f"  ETA {timedelta(seconds=int((now - began) / (round - first) * (rounds - round)))}"
        if self._console.is_terminal:
            if not self._bar:
                columns = BarColumn(), TextColumn("{task.description}", markup=False)
                self._bar = Progress(*columns, console=self._console, auto_refresh=False)
                self._bar.add_task("", total=rounds)
                _bars.add(self._bar)
            self._bar.update(self._bar.task_ids[0], completed=round, description=text)
            with _terminal:
                self._bar.live.transient = False
                self._bar.start()
                self._bar.refresh()
        elif round != self._line[1] and (
            self._line[1] < 1 or round == rounds or now - self._line[0] > max(LINE_EVERY, (now - began) / 20)
        ):
            self._line = now, round
            self.say(text)

    def close(self) -> None:
        if self._bar:
            _bars.discard(self._bar)
            self._bar.stop()
        self._bar, self._first, self._line = None, None, (0.0, -1)


def ask(prompt: str) -> str:
    """A line from the user, or nothing at the end of the input. Meanwhile no display writes."""
    with _terminal:
        for bar in list(_bars):
            bar.live.transient = True
            bar.live.stop()
        shown, newline, prompt = prompt.rpartition("\n")
        print(shown, end=newline, flush=True)
        try:
            return input(prompt) + "\n"
        except EOFError:
            return ""


def metric_text(metric: tuple[str, float]) -> str:
    name, value = metric
    return printable(f"{name} {value:.3f}" if 0.01 <= abs(value) < 1e6 else f"{name} {value:.3g}")


def printable(text: str) -> str:
    """Ids and reasons are users' text, which must not drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
