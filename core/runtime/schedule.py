"""Whom one participant exchanges a message with, and when.

A round has one exchange, in which every link carries one message each way. Where clients come and go, a
download precedes it: an exchange in which those who do not have the global model get it.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from waflnet.core.data.store import Array
from waflnet.core.runtime.plan import Plan
from waflnet.core.runtime.timeline import Timeline
from waflnet.core.scenario import SERVER

#: Beyond this many rounds, idle ones leave no record, and the default intervals grow with the run.
LONG_RUN = 20_000


class Exchange(NamedTuple):
    #: By this the transport tells it from the others.
    number: int
    #: The neighbors that take part in it, the server among them, in id order.
    contacts: list[str]
    #: Further links, on which nodes copy their models to an eavesdropper or a colluder.
    taps: list[str]


class Schedule:
    def __init__(self, plan: Plan, id: str) -> None:
        self._plan, self._id, attackers = plan, id, plan.scenario.attacker_of
        self._eavesdroppers = [each for each, attacker in attackers.items() if attacker.eavesdrop]
        self._colluders = {*plan.scenario.colluders}
        self._tappers = list(dict.fromkeys([*self._eavesdroppers, *plan.listeners]))
        self._outsiders = [each for each, attacker in attackers.items() if not attacker.insider]
        self._ids, is_async = [*plan.roles], plan.scenario.clock.mode == "async"
        #: Without lockstep, this stands in for exchanges by rounds.
        self.timeline = Timeline(plan.folder.timeline, self._ids.index(id)) if is_async else None
        self.exchange = lru_cache(8)(self._exchange)
        self.links_in, self._near = lru_cache(8)(self._links_in), lru_cache(4)(self._peers_since)

    def contacts(self, round: int, id: str | None = None) -> tuple[str, ...]:
        """Neighbors in the topology, the server among them, in id order."""
        if not 1 <= round <= self._plan.rounds:
            return ()
        if id and id != self._id:
            return self._plan.contacts.neighbors(id, round)
        return self._near(bisect_right(self._changes, round))[0]

    def receivers(self, round: int) -> list[str]:
        """The peers that it can send to, since links may be one-way."""
        return [*self._near(bisect_right(self._changes, round))[1]] if round else []

    def _peers_since(self, changes: int) -> tuple[tuple[str, ...], list[str]]:
        """Its contacts and its receivers, which stay the same from one change to the next."""
        topology, round = self._plan.contacts, self._changes[changes - 1]
        receivers = [peer for peer in topology.receivers(self._id, round) if peer != SERVER]
        return topology.neighbors(self._id, round), receivers

    @cached_property
    def _changes(self) -> memoryview:
        """The rounds in which its links differ from those of the round before, and round 1."""
        topology = self._plan.contacts
        first, last = self._own_spans(topology.arcs if topology.directed else topology.intervals)
        return np.unique(np.r_[1, first, last + 1]).data

    def _own_spans(self, links: Array) -> tuple[Array, Array]:
        a, b, first, last = links
        own = self._plan.contacts.nodes.index(self._id)
        rows = np.flatnonzero((a == own) | (b == own))
        return first[rows], last[rows]

    def rounds_after(self, round: int) -> Iterator[int]:
        """Those that it plays. Where most are idle for most, it passes over those that nothing is due in."""
        plan, scenario = self._plan, self._plan.scenario
        if self._busy_spans is None:
            yield from range(round + 1, plan.rounds + 1)
            return
        first, last = (rounds.data for rounds in self._busy_spans)
        while round < plan.rounds:
            due = [(round // n + 1) * n for n in (scenario.evaluate.every, scenario.checkpoint.every) if n]
            index = bisect_right(last, round)
            busy = max(round + 1, first[index]) if index < len(first) else plan.rounds
            yield (round := min(busy, *due, plan.rounds))

    @cached_property
    def _busy_spans(self) -> tuple[Array, Array] | None:
        """Sorted first rounds, with the latest last round so far."""
        plan, scenario = self._plan, self._plan.scenario
        if self.timeline:
            return self.timeline.rounds, self.timeline.rounds
        alone = scenario.training.when_alone or plan.timing.when_alone or self._id in plan.isolated
        if alone or not (plan.rounds > LONG_RUN or (scenario.server and scenario.server.sample)):
            return None
        first, last = self._own_spans(plan.contacts.intervals)
        order = first.argsort()
        return first[order], np.maximum.accumulate(last[order])

    def links(self, round: int) -> set[str]:
        """Everybody that it talks to in a round."""
        return {*self.contacts(round), *self.exchange(round, False).taps}

    def _links_in(self, number: int) -> set[str]:
        if self.timeline:
            return {self._ids[self.timeline.partners[number]]} if number in self.timeline.partners else set()
        round, download = ((number + 1) // 2, number % 2 == 1) if self._has_downloads else (number, False)
        _, contacts, taps = self.exchange(round, download)
        return {*contacts, *taps}

    def trains_first(self, id: str, round: int) -> bool:
        """Whether a client downloads, trains and then uploads, as in textbook FedAvg.

        One that has been in reach all along has done the first two at the end of the last round. One that
        has learned from peers uploads what it has, since a download would overwrite that.
        """
        if not self._has_downloads:
            return False
        absent, with_peers = self._turning_points.get(id, (0, 0))
        return absent < round < with_peers and self._reaches_server(id, round)

    def _reaches_server(self, id: str, round: int) -> bool:
        return id in self.contacts(round) if self._id == SERVER else SERVER in self.contacts(round, id)

    def downloads(self, id: str, round: int) -> bool:
        """An attacker that arrives at the server gets the current model too."""
        if self._plan.roles[id] == "attacker" and round > 1 and SERVER in self.contacts(round, id):
            arrives = SERVER not in self.contacts(round - 1, id) or round == self._plan.branched_at + 1
            return arrives or self.trains_first(id, round)
        return self.trains_first(id, round)

    def _exchange(self, round: int, download: bool) -> Exchange:
        me, contacts = self._id, list(self.contacts(round))
        if download:
            return Exchange(
                2 * round - 1, [peer for peer in contacts if self._in_download(me, peer, round)], []
            )
        if self._has_downloads:
            contacts = [p for p in contacts if SERVER in (me, p) or not self._in_download(me, p, round)]
        taps = [tap for tap in self._taps(round) if tap not in contacts]
        return Exchange(round * (1 + self._has_downloads), contacts, taps)

    def _in_download(self, a: str, b: str, round: int) -> bool:
        """A client that trains first also meets its attackers then, so that it trains on what they send."""
        if SERVER in (a, b):
            return self.downloads(b if a == SERVER else a, round)
        return self.trains_first(a, round) or self.trains_first(b, round)

    def _taps(self, round: int) -> list[str]:
        """Links between an attacker and the nodes that send to its victims, where it may overhear them."""
        if not self._tappers:
            return []
        me, contacts, roles = self._id, {*self.contacts(round)}, self._plan.roles
        if me in self._tappers:
            ends = {far for near in contacts for far in self.contacts(round, near) if roles[far] == "node"}
            return sorted(end for end in ends if self.overhears(me, end, round, self.contacts(round, end)))
        near = [
            each for each in self._tappers if roles[me] == "node" and contacts & {*self.contacts(round, each)}
        ]
        return [each for each in near if self.overhears(each, me, round, contacts)]

    def overhears(self, attacker: str, node: str, round: int, recipients: Iterable[str]) -> bool:
        """Whether it eavesdrops, or a fellow colluder receives or overhears the node's model."""
        if attacker in self._eavesdroppers or not self._colluders.isdisjoint(recipients):
            return True
        spies = self._colluders.intersection(self._eavesdroppers)
        return any({*self.contacts(round, node)} & {*self.contacts(round, spy)} for spy in spies)

    @cached_property
    def _has_downloads(self) -> bool:
        plan = self._plan
        if not plan.scenario.server or plan.scenario.server.sample:
            return plan.scenario.server is not None
        a, b, first, last = plan.contacts.intervals
        server = plan.contacts.nodes.index(SERVER)
        partial = ((a == server) | (b == server)) & ((first > 1) | (last < plan.rounds))
        return bool(partial.any() or (plan.branched_at and plan.scenario.attacker_of))

    @cached_property
    def _turning_points(self) -> dict[str, tuple[int, int]]:
        """For all who learn: the first round out of the server's reach, and the first with such a peer."""
        ids, (a, b, first, last) = self._plan.contacts.nodes, self._plan.contacts.intervals
        own, other, first, last = np.r_[a, b], np.r_[b, a], np.r_[first, first], np.r_[last, last]
        learns = ~np.isin(ids, [SERVER, *self._outsiders])
        absent, with_peers = np.ones(len(ids), np.int64), np.full(len(ids), self._plan.rounds + 1)
        from_start = (other == ids.index(SERVER)) & (first == 1)
        absent[own[from_start]] = last[from_start] + 1
        if (server := self._plan.scenario.server) and server.sample:
            absent[:] = 0
        np.minimum.at(with_peers, own[learns[other]], first[learns[other]])
        return {ids[each]: (int(absent[each]), int(with_peers[each])) for each in np.flatnonzero(learns)}
