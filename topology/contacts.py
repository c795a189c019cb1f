"""Who is in contact with whom in each round, kept as intervals of rounds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from waflnet.topology.archive import read_archive, write_archive
from waflnet.topology.errors import MAX_NODES, MAX_ROUNDS, TopologyError, check_limit
from waflnet.topology.ids import id_order
from waflnet.topology.intervals import (
    FOREVER,
    Floats,
    Ints,
    in_seconds,
    merge,
    merge_seconds,
    pair_keys,
    permanent,
)
from waflnet.topology.peers import PeerIndex
from waflnet.topology.tables import Tables


class ContactTimes(NamedTuple):
    """One entry for each contact: `a < b` are positions in `nodes`, and times are seconds since the start."""

    a: Ints
    b: Ints
    start: Floats
    end: Floats


class Topology:
    """An immutable contact schedule without self-links. Rounds count from 1.

    Memory follows the number of contacts, not the number of rounds: the contacts of each pair are
    merged into disjoint intervals `(a, b, first, last)`, where `a < b` are positions in `nodes`.
    Two topologies are equal if the same nodes can send to each other in the same rounds.
    """

    def __init__(self, nodes: Sequence[str], contacts: ArrayLike | Tables, rounds: int | None) -> None:
        """`contacts` has the four rows a, b, first and last, in any order and with any overlap."""
        check_limit(len(nodes), MAX_NODES, "nodes", "use fewer")
        if rounds is not None:
            if rounds < 1:
                raise TopologyError(f"a topology needs at least 1 round, not {rounds}")
            check_limit(rounds, MAX_ROUNDS, "rounds", "use fewer")
        self._nodes = tuple(sorted(nodes, key=id_order))
        self._position = {node: position for position, node in enumerate(self._nodes)}
        if len(self._position) < len(nodes):
            twice = Counter(nodes).most_common(1)[0][0]
            raise TopologyError(f"two nodes have the id {twice!r}; give each its own")
        self._rounds = rounds
        if not isinstance(contacts, Tables):
            contacts = Tables(np.asarray(contacts, dtype=np.int64).reshape(4, -1))
        self._tables = contacts.renumbered(self._positions(nodes)).up_to(rounds or FOREVER)
        self._contacts = self._tables.contacts
        self._indexes: dict[int | None, PeerIndex] = {}

    @classmethod
    def from_contacts(
        cls, nodes: Iterable[str], contacts: Iterable[tuple[str, str, int, int]], rounds: int | None
    ) -> Topology:
        """From `(a, b, first, last)`, both rounds included. Ids that only a contact names are nodes too."""
        position = {node: index for index, node in enumerate(dict.fromkeys(map(str, nodes)))}
        rows = []
        for a, b, first, last in contacts:
            if not 1 <= first <= last:
                raise TopologyError(
                    f"the contact of {a!r} and {b!r} runs from round {first} to {last}; "
                    "rounds count from 1, and the first comes before the last"
                )
            ends = [position.setdefault(str(node), len(position)) for node in (a, b)]
            rows.append((*ends, first, last))
        return cls(list(position), np.array(rows, dtype=np.int64).T, rounds)

    @classmethod
    def from_edges(
        cls, nodes: Iterable[str], edges: Iterable[Sequence[Any]], directed: bool = False
    ) -> Topology:
        """A static topology from `(a, b)` or `(a, b, weight)`. If `directed`, models go only from a to b."""
        position = {node: index for index, node in enumerate(dict.fromkeys(map(str, nodes)))}
        rows = [
            (*(position.setdefault(str(node), len(position)) for node in (a, b)), rest[0] if rest else np.nan)
            for a, b, *rest in edges
        ]
        return cls.from_arrays(
            list(position), *np.array(rows, dtype=np.float64).reshape(-1, 3).T, directed=directed
        )

    @classmethod
    def from_arrays(
        cls,
        nodes: Sequence[str],
        a: ArrayLike,
        b: ArrayLike,
        weight: ArrayLike = np.nan,
        *,
        directed: bool = False,
    ) -> Topology:
        """A static topology from positions in `nodes`. A weight of NaN means that the link has none."""
        links, weights = permanent(a, b), np.array(np.broadcast_arrays(a, b, weight), dtype=np.float64)
        tables = Tables(links, links if directed else None, weights=weights[:, np.isfinite(weights[2])])
        return cls(nodes, tables, None)

    @classmethod
    def from_graph(cls, graph: Any, directed: bool = False) -> Topology:
        """From any NetworkX graph, with its numeric `weight`s.

        Nodes such as `(row, column)` are numbered from 0. A DiGraph's links go both ways unless `directed`.
        """
        plain = all(isinstance(node, str | int | np.integer) for node in graph)
        position = {node: index for index, node in enumerate(graph)}
        rows = [
            (position[a], position[b], weight if isinstance(weight, Real) else np.nan)
            for a, b, weight in graph.edges(data="weight")
        ]
        nodes = [str(node if plain else index) for node, index in position.items()]
        table = np.array(rows, dtype=np.float64).reshape(-1, 3).T
        return cls.from_arrays(nodes, *table, directed=directed and graph.is_directed())

    @property
    def nodes(self) -> tuple[str, ...]:
        return self._nodes

    @property
    def rounds(self) -> int | None:
        """None for a static topology, which fits a run of any length."""
        return self._rounds

    @property
    def intervals(self) -> Ints:
        """The rows a, b, first and last, sorted by pair and then by time. Read-only."""
        return self._contacts

    @property
    def seconds_per_round(self) -> float:
        """Round r lasts from second (r − 1)·s to second r·s."""
        return self._tables.seconds_per_round

    @property
    def timed(self) -> bool:
        """Whether contacts have exact times of their own, as those of traces and `random-waypoint` do."""
        return self._tables.times is not None

    @cached_property
    def times(self) -> ContactTimes:
        """When each contact starts and ends, sorted by pair and then by time. Do not change the arrays.

        If it is `timed`, they are exact and may be instants. Otherwise they fill their rounds.
        """
        exact = self._tables.times
        a, b, start, end = (
            in_seconds(self._contacts, self.seconds_per_round) if exact is None else merge_seconds(exact)
        )
        return ContactTimes(a.astype(np.int64), b.astype(np.int64), start, end)

    @cached_property
    def directed(self) -> bool:
        """Whether some link, in some round, carries models in one direction only."""
        arcs, (first, last) = self._tables.arcs, self._contacts[2:]
        return arcs is not None and int((arcs[3] - arcs[2] + 1).sum()) < 2 * int((last - first + 1).sum())

    @cached_property
    def arcs(self) -> Ints:
        """The rows sender, receiver, first and last, sorted. A two-way link is there in both directions."""
        if self._tables.arcs is not None:
            return self._tables.arcs
        a, b, first, last = np.hstack([self._contacts, self._contacts[[1, 0, 2, 3]]])
        return merge(a, b, first, last, directed=True)

    @property
    def weighted(self) -> bool:
        return self._tables.weights.size > 0

    def neighbors(self, node: str, round: int) -> tuple[str, ...]:
        """In id order, whatever a link's direction; nobody after the last round."""
        return self._peers(node, round, None)

    def receivers(self, node: str, round: int) -> tuple[str, ...]:
        """The neighbours that `node` can send to."""
        return self._peers(node, round, None if self._tables.arcs is None else 0)

    def senders(self, node: str, round: int) -> tuple[str, ...]:
        """The neighbours that can send to `node`."""
        return self._peers(node, round, None if self._tables.arcs is None else 1)

    def weight(self, sender: str, receiver: str) -> float | None:
        """The graph's own weight of that link, or else of the link back. `weight(a, a)` is a's own loop."""
        a, b = self._positions([sender, receiver]).tolist()
        return self._weights.get((a, b), self._weights.get((b, a)))

    def positions(self, second: float) -> dict[str, tuple[float, float]]:
        """The `(x, y)` of each node that has a position at that time. Most topologies have none."""
        places = zip(self._nodes, self.tracks([second])[0].tolist(), strict=True)
        return {node: (x, y) for node, (x, y) in places if np.isfinite([x, y]).all()}

    def tracks(self, seconds: ArrayLike) -> Floats:
        """`positions` at many times: an array by time, node and coordinate, with NaN where there is none."""
        moments = np.asarray(seconds, np.float64) % (self._tables.period * self.seconds_per_round)
        places = np.full((len(moments), len(self._nodes), 2), np.nan)
        for node, (times, *path) in self._paths.items():
            outside = None if len(times) == 1 else np.nan
            for axis, values in enumerate(path):
                places[:, self._position[node], axis] = np.interp(moments, times, values, outside, outside)
        return places

    def edges(self, round: int) -> list[tuple[str, str]]:
        a, b, first, last = self._contacts
        live = (first <= round) & (round <= last)
        return self._named(a[live], b[live])

    def pairs(self) -> list[tuple[str, str]]:
        """The pairs that ever meet."""
        a, b = self._contacts[:2, self._pair_starts()]
        return self._named(a, b)

    def describe(self) -> dict[str, Any]:
        """Counts, and means over nodes and rounds. A static topology is measured in round 1."""
        span = self._rounds or 1
        a, b, first, last = self.fitted(span)._contacts
        lengths = last - first + 1
        both = np.concatenate([a, b])
        _, _, since, until = merge(both, np.full_like(both, len(self._nodes)), *np.tile([first, last], 2))
        node_rounds = max(len(self._nodes) * span, 1)
        return {
            "nodes": len(self._nodes),
            "pairs": len(self._pair_starts()),
            "rounds": self._rounds,
            "mean_degree": 2 * int(lengths.sum()) / node_rounds,
            "time_alone": 1 - int((until - since + 1).sum()) / node_rounds,
            "contacts": self._contacts.shape[1],
            "mean_contact_rounds": float(lengths.mean()) if self._rounds and len(lengths) else None,
        }

    def fitted(self, rounds: int, repeat: bool = False) -> Topology:
        """Exactly `rounds` long: extended if static, cut if longer, played again if `repeat`."""
        if rounds == self._rounds:
            return self
        if self._rounds is None or rounds < self._rounds:
            return Topology(self._nodes, self._tables, rounds)
        if not repeat:
            raise TopologyError(
                f"the trace has {self._rounds:,} rounds, but the run has {rounds:,}; "
                f"set `repeat: true` to play it again, or `rounds: {self._rounds}`"
            )
        return Topology(self._nodes, self._tables.repeated(self._rounds, -(-rounds // self._rounds)), rounds)

    def with_seconds_per_round(self, seconds: float) -> Topology:
        """The same rounds with another length. A trace that was recorded in seconds cannot be stretched."""
        if seconds == self.seconds_per_round:
            return self
        if self._tables.recorded:
            raise TopologyError(
                f"the trace was cut into rounds of {self.seconds_per_round:g} s, not {seconds:g} s; "
                f"set `seconds_per_round: {seconds:g}` beside its `file`"
            )
        return Topology(self._nodes, self._tables.stretched(seconds), self._rounds)

    def with_links(self, node: str, targets: Iterable[str]) -> Topology:
        """Links `node`, which may be new, to each target in all rounds and both directions."""
        return self.with_all_links({node: targets})

    def with_all_links(self, targets: Mapping[str, Iterable[str]]) -> Topology:
        """`with_links` for many nodes, at the cost of one. The targets are nodes already."""
        nodes = dict.fromkeys([*self._nodes, *targets])
        position = {node: index for index, node in enumerate(nodes)}
        links = [
            permanent(position[node], self._positions(other for other in others if other != node))
            for node, others in targets.items()
        ]
        return (
            Topology(list(nodes), self._tables.with_links(np.hstack(links)), self._rounds) if links else self
        )

    def meeting_only(self, node: str, others: Ints, rounds: Ints) -> Topology:
        """`node` keeps only its contacts with `others[i]`, a position in `nodes`, in round `rounds[i]`."""
        own = int(self._positions([node])[0])
        who, first, last = np.r_[others, own], np.r_[rounds, 1], np.r_[rounds, FOREVER]
        windows = merge(who, np.full_like(who, len(self._nodes)), first, last)
        return Topology(self._nodes, self._tables.within_at(own, windows), self._rounds)

    def without_links(self, pairs: Iterable[tuple[str, str]]) -> Topology:
        """These pairs never meet; their nodes stay."""
        ends = self._positions(node for pair in pairs for node in pair)
        if not len(ends):
            return self
        return Topology(
            self._nodes, self._tables.without_pairs(pair_keys(ends[::2], ends[1::2])), self._rounds
        )

    def during(self, windows: Mapping[str, Iterable[tuple[int, int]]]) -> Topology:
        """Each named node has contacts only inside its `(first, last)` windows: it joins and leaves."""
        if not windows:
            return self
        always = {who: [(1, FOREVER)] for who in range(len(self._nodes))}
        spans = always | dict(zip(self._positions(windows).tolist(), windows.values(), strict=True))
        rows = [(who, min(a, FOREVER + 1), min(b, FOREVER)) for who, own in spans.items() for a, b in own]
        who, opens, closes = np.array(rows, dtype=np.int64).reshape(-1, 3).T
        merged = merge(who, np.full_like(who, len(self._nodes)), opens.clip(1), closes)
        return Topology(self._nodes, self._tables.within(merged), self._rounds)

    def only(self, nodes: Iterable[str]) -> Topology:
        """These nodes and the contacts among them."""
        kept = np.unique(self._positions(nodes))
        position = np.full(len(self._nodes), -1)
        position[kept] = np.arange(len(kept))
        return Topology(
            [self._nodes[index] for index in kept], self._tables.renumbered(position), self._rounds
        )

    def renamed(self, names: Mapping[str, str]) -> Topology:
        nodes = list(self._nodes)
        for position, name in zip(self._positions(names), names.values(), strict=True):
            nodes[position] = name
        return Topology(nodes, self._tables, self._rounds)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Everything that it holds, for a file or a digest."""
        exact = None if self._tables.times is None else np.array(self.times, dtype=np.float64)
        tables = replace(self._tables, contacts=self._contacts.astype(np.int32), times=exact)
        parts = {"nodes": np.array(self._nodes, dtype=str), "rounds": self._rounds or 0, **vars(tables)}
        return {name: np.asarray(part) for name, part in parts.items() if part is not None}

    def save(self, path: str | PathLike[str]) -> None:
        write_archive(path, self.arrays())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Topology:
        return read_archive(path, cls)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Topology)
            and (self._nodes, self._rounds) == (other._nodes, other._rounds)
            and np.array_equal(self._contacts, other._contacts)
            and (not (self.directed or other.directed) or np.array_equal(self.arcs, other.arcs))
        )

    def __hash__(self) -> int:
        return hash((self._nodes, self._rounds, self._contacts.shape))

    def __repr__(self) -> str:
        length = f"{self._rounds} rounds" if self._rounds else "static"
        return f"<Topology: {len(self._nodes)} nodes, {self._contacts.shape[1]} contacts, {length}>"

    def _positions(self, nodes: Iterable[str]) -> Ints:
        try:
            return np.array([self._position[node] for node in nodes], dtype=np.int64)
        except KeyError as error:
            known = self._nodes if len(self._nodes) <= 12 else (*self._nodes[:10], "...", self._nodes[-1])
            raise TopologyError(f"there is no node {error}; the nodes are {', '.join(known)}") from None

    def _peers(self, node: str, round: int, end: int | None) -> tuple[str, ...]:
        """In the arcs that have `node` at this end, or in all its contacts."""
        if end not in self._indexes:
            table, ends = (self._contacts, slice(2)) if end is None else (self.arcs, slice(end, end + 1))
            self._indexes[end] = PeerIndex(table, ends)
        peers = self._indexes[end].peers(int(self._positions([node])[0]), round)
        return tuple(self._nodes[index] for index in peers)

    @cached_property
    def _weights(self) -> dict[tuple[int, int], float]:
        return {(int(a), int(b)): weight for a, b, weight in self._tables.weights.T.tolist()}

    @cached_property
    def _paths(self) -> dict[str, Floats]:
        waypoints = self._tables.waypoints
        paths = np.split(waypoints, np.flatnonzero(np.diff(waypoints[0])) + 1, axis=1)
        return {self._nodes[int(path[0, 0])]: np.ascontiguousarray(path[1:]) for path in paths if path.size}

    def _pair_starts(self) -> Ints:
        a, b = self._contacts[:2]
        return np.flatnonzero(np.diff(a * MAX_NODES + b, prepend=-1))

    def _named(self, a: Ints, b: Ints) -> list[tuple[str, str]]:
        return [(self._nodes[i], self._nodes[j]) for i, j in zip(a.tolist(), b.tolist(), strict=True)]
