"""The `file` kind: any graph or trace file, cut to some nodes and a window of time."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from waflnet.topology.contacts import Topology
from waflnet.topology.errors import MAX_NODES, TopologyError
from waflnet.topology.files import graphs, traces
from waflnet.topology.files.detect import FORMATS, Format, detect
from waflnet.topology.files.source import decode, opening, read_bytes, suffix_of
from waflnet.topology.files.table import Table
from waflnet.topology.files.trace import Trace
from waflnet.topology.options import NodeId, Positive

Time = Annotated[float, Field(allow_inf_nan=False)]

_MISSING = re.compile(r"nan|NaN|n/a|N/A|null|NULL|-?inf|#N/A|#[A-Z/0]+[!?]")
_UNSPLIT = re.compile(r"^\d+[,;]|[,;]$")
_WHOLE = re.compile(r"\.0*(e\+?0+)?$|(?<=\d)e\+0+$")


def read_file(
    file: Path,
    format: Format | None = None,
    seconds_per_round: Positive | None = None,
    nodes: list[NodeId] | Annotated[int, Field(ge=1)] | str | None = None,
    start: Time | None = None,
    end: Time | None = None,
    range: Positive | None = None,
    repeat: bool = False,
    *,
    rounds: int | None = None,
) -> Topology:
    """A graph or contact trace from a file, gzipped or not.

    `nodes` lists the ids to keep, also as in `1-9,12`, or counts the first ones. `start` and `end` are on
    the file's own clock. `range` is the radio range that turns BonnMotion's movements into contacts.
    """
    try:
        found = _read(Path(file), format, range)
        if format is None and suffix_of(Path(file)) not in (".npz", ".graphml"):
            _check_spelling(found.nodes)
        if isinstance(found, Trace):
            topology = found.in_rounds(seconds_per_round, start, end)
        elif (seconds_per_round, start, end) == (None, None, None):
            topology = found
        else:
            raise TopologyError(
                "it was read as a graph without times; remove `seconds_per_round`, `start` and `end`, "
                "or set `format`"
            )
        if isinstance(nodes, str):
            nodes = _subset(nodes)
        if isinstance(nodes, int):
            if nodes > len(topology.nodes):
                raise TopologyError(f"it has {len(topology.nodes)} nodes, not {nodes}; ask for fewer")
            nodes = list(topology.nodes[:nodes])
        if nodes is not None:
            topology = topology.only(map(str, nodes))
        if not topology.nodes:
            raise TopologyError("there are no nodes; check the file and `nodes`")
        return topology if rounds is None else topology.fitted(rounds, repeat)
    except TopologyError as error:
        raise TopologyError(f"{file}: {str(error).removeprefix(f'{file}: ')}") from None


def _subset(text: str) -> list[str] | int:
    if re.fullmatch(r"\s*[1-9][0-9]{0,8}\s*", text):
        return int(text)
    ids: list[str] = []
    for item in filter(None, map(str.strip, text.split(","))):
        span = re.fullmatch(r"([0-9]{1,6})-([0-9]{1,6})", item)
        numbers = range(int(span[1]), int(span[2]) + 1) if span else ()
        ids += [str(number).zfill(item.index("-")) for number in numbers] or [item]
        if len(ids) > MAX_NODES:
            raise TopologyError(f"`nodes` names over {MAX_NODES:,} ids; ask for fewer")
    return ids


def _check_spelling(nodes: Iterable[str]) -> None:
    """Ids are taken as written, so a gap in the data or a second spelling would add a node unnoticed."""
    otherwise = "or set `format` to take the ids as they are"
    seen: dict[str, str] = {}
    for node in nodes:
        if _MISSING.fullmatch(node):
            raise TopologyError(f"the id {node!r} marks a missing value; remove its rows, {otherwise}")
        if _UNSPLIT.search(node):
            raise TopologyError(f"the id {node!r} holds a separator; use one kind throughout, {otherwise}")
        other = seen.setdefault(_WHOLE.sub("", unicodedata.normalize("NFKC", node).casefold()), node)
        if other != node:
            raise TopologyError(
                f"the ids {other!a} and {node!a} look like one node; spell them alike, {otherwise}"
            )


def _read(path: Path, format: Format | None, radius: float | None) -> Topology | Trace:
    if format not in (None, *FORMATS):
        raise TopologyError(f"there is no format {format!r}; choose from {', '.join(FORMATS)}")
    suffix = suffix_of(path)
    if suffix == ".npz":
        return Topology.load(path)
    data = read_bytes(path)
    if format == "graphml" or (not format and (suffix == ".graphml" or opening(data) == b"<")):
        return graphs.read_graphml(data)
    text = decode(data)
    if format == "wafl" or (not format and (suffix == ".json" or opening(data) in (b"[", b"{"))):
        return traces.read_wafl(text)
    table = Table(text)
    match format or detect(table, suffix):
        case "decentralizepy":
            return graphs.read_decentralizepy(table)
        case "one":
            return traces.read_one(table)
        case "haggle":
            return traces.read_haggle(table)
        case "sociopatterns":
            return traces.read_sociopatterns(table)
        case "bonnmotion":
            return traces.read_bonnmotion(table, radius, in_3d=text.lstrip().startswith("#3D"))
        case _:
            return graphs.read_edge_list(table, guessed=format is None)
