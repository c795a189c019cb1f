"""Converting a topology to the file of another tool. The name's ending chooses the form."""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from waflnet.topology.contacts import Topology
from waflnet.topology.errors import MAX_CONTACTS, TopologyError, check_limit
from waflnet.topology.files.source import suffix_of
from waflnet.topology.ids import numbered

_WITHOUT_TIME = (".edgelist", ".edges", ".graphml")

_PLAIN_ID = re.compile(r"\w[\w.:@/+-]*")


def write_file(topology: Topology, path: Path) -> None:
    """Never overwrites. Times are written so that the same `seconds_per_round` gives the same rounds."""
    writers: dict[str, Callable[[], Iterator[str]]] = {
        ".json": lambda: _wafl(topology),
        ".csv": lambda: _csv(topology, topology.seconds_per_round),
        ".one": lambda: _one(topology, topology.seconds_per_round),
        ".edgelist": lambda: _edge_list(topology, " "),
        ".edges": lambda: _decentralizepy(topology),
        ".graphml": lambda: _graphml(topology),
    }
    try:
        if path.exists():
            raise TopologyError("it exists already; choose another name, or remove it")
        if path.suffix.lower() == ".npz":
            topology.save(path)
            return
        if topology.directed and suffix_of(path) not in (".json", ".graphml"):
            raise TopologyError("it would lose the links' directions; write .npz, .graphml or .json")
        if suffix_of(path) not in writers:
            raise TopologyError(f"end the name with one of {', '.join(writers)} (each also with .gz) or .npz")
        data = "".join(f"{line}\n" for line in writers[suffix_of(path)]()).encode()
        path.write_bytes(gzip.compress(data, 6) if path.suffix.lower() == ".gz" else data)
    except (TopologyError, OSError) as error:
        raise TopologyError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def lost_in(topology: Topology, path: Path) -> list[str]:
    """What a file of this name cannot hold."""
    suffix = suffix_of(path)
    lost = {
        "times": topology.rounds and suffix in _WITHOUT_TIME,
        "times within a round": topology.timed and suffix not in _WITHOUT_TIME,
        "weights": topology.weighted and suffix != ".graphml",
    }
    return [what for what, is_lost in lost.items() if is_lost and suffix != ".npz"]


def _wafl(topology: Topology) -> Iterator[str]:
    rounds = _length(topology)
    entries = len(topology.nodes) * rounds * (1 + topology.describe()["mean_degree"])
    check_limit(entries, MAX_CONTACTS, "entries", "write .csv or .npz, which store intervals")
    nodes = topology.nodes
    values = [int(node) if re.fullmatch("0|[1-9][0-9]{0,14}", node) else node for node in nodes]
    changes = defaultdict(list)
    for sender, receiver, first, last in topology.arcs.T.tolist():
        changes[first].append((sender, receiver))
        changes[last + 1].append((sender, receiver))
    receivers: list[set[int]] = [set() for _ in nodes]
    entry: dict[str, list[int | str]] = {node: [] for node in nodes}
    for round in range(1, rounds + 1):
        for sender, receiver in changes[round]:
            receivers[sender] ^= {receiver}
        for sender in {sender for sender, _ in changes.pop(round)}:
            entry[nodes[sender]] = [values[receiver] for receiver in sorted(receivers[sender])]
        yield ("[" if round == 1 else " ") + json.dumps(entry) + ("]" if round == rounds else ",")


def _csv(topology: Topology, step: float) -> Iterator[str]:
    if topology.rounds is None:
        yield "source,target"
        yield from _edge_list(topology, ",")
        return
    nodes = _plain(topology)
    yield "source,target,start,end"
    rows = topology.intervals.T.tolist()
    # A node's contact with itself is no link, but keeps the node and the length of the trace.
    kept = _unlinked(topology) or ([0] if topology.intervals[3].max() < topology.rounds else [])
    for a, b, first, last in rows + [[node, node, 1, topology.rounds] for node in kept]:
        yield f"{nodes[a]},{nodes[b]},{(first - 1) * step:.15g},{(last - 0.5) * step:.15g}"


def _one(topology: Topology, step: float) -> Iterator[str]:
    nodes = _plain(topology)
    rounds = _length(topology)
    a, b, first, last = topology.intervals.tolist()
    events = [(round - 1, "up", i, j) for round, i, j in zip(first, a, b, strict=True)]
    events += [(round, "down", i, j) for round, i, j in zip(last, a, b, strict=True)]
    # The `down` of a link that is not up changes no contact, but keeps a node and the length of the trace.
    kept = _unlinked(topology) or ([0] if max(last) < rounds else [])
    events += [(rounds, "down", i, (i + 1) % len(nodes)) for i in kept]
    for round, state, i, j in sorted(set(events)):
        yield f"{round * step:.15g} CONN {nodes[i]} {nodes[j]} {state}"


def _edge_list(topology: Topology, separator: str) -> Iterator[str]:
    nodes = _plain(topology)
    yield from map(separator.join, topology.pairs() + [(nodes[i], nodes[i]) for i in _unlinked(topology)])


def _decentralizepy(topology: Topology) -> Iterator[str]:
    if list(topology.nodes) != numbered(len(topology.nodes)):
        raise TopologyError("decentralizepy needs the ids 0, 1, 2, ...; write .edgelist to keep yours")
    yield str(len(topology.nodes))
    for a, b in topology.pairs():
        yield from (f"{a} {b}", f"{b} {a}")


def _graphml(topology: Topology) -> Iterator[str]:
    import networkx as nx

    nodes = topology.nodes
    links = [(nodes[a], nodes[b]) for a, b in np.unique(topology.arcs[:2], axis=1).T] + [
        (id, id) for id in nodes
    ]
    weights = {link: topology.weight(*link) if topology.weighted else None for link in links}
    symmetric = all((b, a) in weights and weights[b, a] == weight for (a, b), weight in weights.items())
    graph = nx.empty_graph(nodes, nx.Graph if symmetric else nx.DiGraph)
    graph.add_edges_from((a, b) for a, b in weights if a != b)
    graph.add_weighted_edges_from((*link, weight) for link, weight in weights.items() if weight is not None)
    yield from nx.generate_graphml(graph)


def _length(topology: Topology) -> int:
    if topology.rounds is None:
        raise TopologyError("this form needs a length, and a static graph has none; give --rounds")
    return topology.rounds


def _unlinked(topology: Topology) -> list[int]:
    unlinked: list[int] = np.setdiff1d(np.arange(len(topology.nodes)), topology.intervals[:2]).tolist()
    return unlinked


def _plain(topology: Topology) -> tuple[str, ...]:
    """Ids that can be read neither as a separator, nor as a comment, nor as a spreadsheet formula."""
    for node in topology.nodes:
        if not _PLAIN_ID.fullmatch(node):
            raise TopologyError(f"the id {node!r} would not stay plain text; write .graphml, .json or .npz")
    return topology.nodes
