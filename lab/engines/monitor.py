"""The launcher's view of a run: who is where, when it is over, and which checkpoints may go."""

import signal
import sys
from collections.abc import Iterable
from functools import cache
from typing import Protocol

from waflnet.core.errors import RunError
from waflnet.core.runtime.plan import Plan
from waflnet.engines.display import Display, printable
from waflnet.engines.host.channel import Fields
from waflnet.engines.watcher import Status


class Participants(Protocol):
    """Those of one launch, wherever they run."""

    def poll(self) -> Iterable[Fields]:
        """Waits a moment for reports, each of which may name its `host`:

        {status: {id: fields of a Status}}; {failed: id, error}; {died: id, code}; {lost: ids, why}; {notice}
        """

    def prune(self, below: int) -> None:
        """Delete every copy of the checkpoints before a round."""


class Monitor:
    def __init__(self, plan: Plan, display: Display) -> None:
        self.plan, self.display = plan, display
        self.statuses = {id: Status() for id in plan.roles}
        self._missed: set[str] = set()
        # Once each, and also in a quiet run.
        self._notice = cache(lambda text: print(printable(f"waflnet: {text}"), file=sys.stderr))

    def supervise(self, participants: Participants) -> None:
        """The one loop of every engine. It returns when the run is over, and raises a participant's error."""
        pruned = 0
        while not self.over:
            for report in participants.poll():
                self.take(report)
            if self.prune_below > pruned:
                participants.prune(pruned := self.prune_below)

    def take(self, report: Fields) -> None:
        name, go_on = self.plan.name, "the others go on without it"
        match report:
            case {"status": statuses}:
                self._update({id: Status(**fields) for id, fields in statuses.items()})
            case {"failed": id, "error": error}:
                place = f"{report['host']}: " if "host" in report else ""
                raise RunError(f"{place}{name(id) if id else 'the launch'} failed: {error}")
            case {"died": id, "code": code}:
                cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
                self.display.warn(f"{name(id)} died ({cause}); {go_on}")
            case {"lost": ids, "host": host, "why": why}:
                self.display.warn(f"{host} has dropped out ({why}); {go_on}")
                for id in ids:
                    self.statuses[id].silent = True
            case {"notice": text}:
                self._notice(text)

    def _update(self, statuses: dict[str, Status]) -> None:
        self.statuses |= statuses
        for id, status in statuses.items():
            for peer in status.missed.keys() - self._missed:
                self._missed.add(peer)
                who, whom = self.plan.name(id), self.plan.name(peer)
                self.display.warn(f"DEGRADED: {who} goes on without {whom} in round {status.missed[peer]}")
        round = min((status.round for status in self.statuses.values() if not status.silent), default=-1)
        whose, ids = self.plan.result
        metrics = [metric for id in ids if (metric := self.statuses[id].metric)]
        mean = (metrics[0][0], sum(value for _, value in metrics) / len(metrics)) if metrics else None
        self.display.progress(round, self.plan.rounds, mean, whose)

    @property
    def over(self) -> bool:
        return all(status.done or status.silent for status in self.statuses.values())

    @property
    def prune_below(self) -> int:
        """The oldest checkpoint to keep. Those from before a fault stay, since `resume` goes back to them."""
        settings, statuses = self.plan.scenario.checkpoint, self.statuses.values()
        if settings.keep == "all" or not settings.every:
            return 0
        # A round's record comes before its checkpoint, so only the round before is sure to have one.
        sure = min(status.round - (not status.done) for status in statuses)
        clean = min([sure, *(round - 1 for status in statuses for round in status.missed.values())])
        return max(0, clean // settings.every - settings.keep + 1) * settings.every


class Engine(Protocol):
    """A way to run participants: on this machine, over SSH, on Ray."""

    def launch(self, plan: Plan, monitor: Monitor) -> None:
        """Make keys, start everybody and let `monitor` supervise them.

        On return, and after an error too, nobody plays and every `parts/<id>` is in the plan's folder.
        A participant's error is raised as `RunError`.
        """

    def close(self) -> None: ...
