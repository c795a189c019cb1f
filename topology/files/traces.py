"""Readers of contacts in time: WAFL, The ONE, Haggle, SocioPatterns and BonnMotion."""

import json
from array import array
from operator import itemgetter

import numpy as np

from waflnet.topology.errors import MAX_CONTACTS, TopologyError, check_limit
from waflnet.topology.files.table import MAX_LINES, Table, number, wrong_row
from waflnet.topology.files.trace import Trace, numbering, recording, ticks_per_second
from waflnet.topology.ids import numbered
from waflnet.topology.proximity import Floats, encounters

_WAFL = 'a WAFL trace is a list of rounds like [{"0": [1], "1": [0]}, ...]'
_MESSAGE_EVENTS = {"C", "S", "DE", "A", "DR", "R"}
_SENSOR_SECONDS = 20


def read_wafl(text: str) -> Trace:
    """A JSON list with each round's neighbours by node. Its clock counts the entries from 0."""
    check_limit(text.count("{"), MAX_LINES, "rounds", "cut the file to the part you need")
    check_limit(text.count("[") + text.count(","), 4 * MAX_CONTACTS, "entries", "cut the file")
    try:  # Objects become tuples of pairs, so that a node which is listed twice loses no link.
        rounds = json.loads(text, parse_int=str, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        raise TopologyError(f"line {error.lineno}: not valid JSON ({error.msg}); {_WAFL}") from error
    except RecursionError:
        raise TopologyError(f"its JSON is nested too deeply; {_WAFL}") from None
    if not isinstance(rounds, list) or not rounds:
        raise TopologyError(f"it holds no list of rounds; {_WAFL}")
    position, rows = numbering(), array("d")
    for time, entry in enumerate(rounds):
        if not isinstance(entry, tuple):
            raise TopologyError(f"round {time + 1} is {str(entry)[:60]}, not an object; {_WAFL}")
        for node, peers in entry:
            if not isinstance(peers, list) or not all(isinstance(id, str) and id for id in (node, *peers)):
                raise TopologyError(f"round {time + 1}: node {node!r} has {str(peers)[:60]}; {_WAFL}")
            own = position[node]
            for peer in peers:
                rows.extend((own, position[peer], time, time + 1))
    return Trace(list(position), _contacts(rows), (0, len(rounds)), end_included=False, seconds_per_round=1)


def read_one(table: Table) -> Trace:
    """`time CONN a b up|down [interface]`. As in the simulator, a link ends with its first `down`."""
    position, events = numbering(), []
    for row in table.rows():
        line, fields = row
        action = fields[1].upper() if len(fields) > 3 else ""
        if action in _MESSAGE_EVENTS:
            continue
        state = fields[4].lower() if len(fields) > 4 else ""
        if action != "CONN" or state not in ("up", "down") or not all(fields[2:4]):
            raise wrong_row(row, "time CONN a b up|down")
        a, b = position[fields[2]], position[fields[3]]
        link = (min(a, b), max(a, b), "".join(fields[5:6]))
        events.append((number(fields[0], line), state == "up", link))
    if not events:
        raise TopologyError("it has no CONN events; write them with The ONE's ConnectivityONEReport")
    events.sort(key=itemgetter(0))
    since: dict[tuple[int, int, str], float] = {}
    rows = array("d")
    for time, up, link in events:
        if up:
            since.setdefault(link, time)
        elif link in since:
            rows.extend((link[0], link[1], since.pop(link), time))
    span = recording(np.array([events[0][0], events[-1][0]]))
    for link, time in since.items():  # still up at the last event, and so just after it
        rows.extend((link[0], link[1], time, span[1] + 1e-3))
    span = (span[0], span[1] + 1e-3) if since else span
    return Trace(list(position), _contacts(rows), span, end_included=False)


def read_haggle(table: Table) -> Trace:
    """`a b start end`: the first and the last sighting. A header may name a `duration` instead."""
    columns = {"a": 0, "b": 1, "start": 2, "end": 3} | table.columns
    lengths = "duration" in columns and "end" not in table.columns
    pick = itemgetter(*(columns[role] for role in ("a", "b", "start", "duration" if lengths else "end")))
    position, rows = numbering(), array("d")
    for row in table.rows():
        a, b, since, until = _picked(pick, row, "a b start end")
        start = number(since, row[0])
        end = number(until, row[0]) + start * lengths
        if end < start:
            raise TopologyError(
                f"line {row[0]}: the contact ends at {end:.15g}, before its start at {since}; "
                "check the order of the columns"
            )
        rows.extend((position[a], position[b], start, end))
    contacts = _contacts(rows)
    return Trace(list(position), contacts, recording(contacts[2:]), end_included=True)


def read_sociopatterns(table: Table) -> Trace:
    """`t i j`. On the sensors' clock of 20 s steps a line stands for one step, otherwise for an instant."""
    columns = {"start": 0, "a": 1, "b": 2} | table.columns
    in_rounds = "round" in columns and "start" not in table.columns
    pick = itemgetter(columns["round" if in_rounds else "start"], columns["a"], columns["b"])
    position, rows = numbering(), array("d")
    for row in table.rows():
        t, a, b = _picked(pick, row, "t i j")
        time = number(t, row[0])
        rows.extend((position[a], position[b], time, time))
    contacts = _contacts(rows)
    if in_rounds:
        span = (min(contacts[2].min(), 1), contacts[2].max())
        return Trace(list(position), contacts, span, end_included=True, seconds_per_round=1)
    steps = np.diff(np.unique(contacts[2]))
    sensor = _SENSOR_SECONDS * ticks_per_second(contacts[2].min())
    if sensor in steps and not (steps % sensor).any():
        contacts[3] += sensor
    return Trace(list(position), contacts, (contacts[2].min(), contacts[3].max()), end_included=False)


def read_bonnmotion(table: Table, radius: float | None, in_3d: bool) -> Trace:
    """One node a line, numbered from 0, as waypoints `t x y`. A node rests before and after its path."""
    form = "t x y z" if in_3d else "t x y"
    paths = []
    for row in table.rows():
        line, fields = row
        if len(fields) % len(form.split()):
            raise wrong_row(row, f"{form} {form} ...")
        path = np.array([number(field, line) for field in fields]).reshape(-1, len(form.split()))
        if len(back := np.flatnonzero(np.diff(path[:, 0]) < 0)):
            raise TopologyError(f"line {line}: time runs back after {path[back[0], 0]:g}; sort the waypoints")
        paths.append(path)
    if radius is None:
        raise TopologyError(
            f"it has the movements of {len(paths)} nodes, but no radio range; set `range` (--range) in metres"
        )
    begin, end = recording(np.concatenate([path[:, 0] for path in paths]))
    end = end if end > begin else begin + 1
    whole = [np.vstack([(begin, *path[0, 1:]), path, (end, *path[-1, 1:])]) for path in paths]
    return Trace(numbered(len(paths)), encounters(whole, radius), (begin, end), end_included=False)


def _picked(pick: "itemgetter[tuple[int, ...]]", row: tuple[int, list[str]], form: str) -> tuple[str, ...]:
    try:
        fields: tuple[str, ...] = pick(row[1])
    except IndexError:
        raise wrong_row(row, form) from None
    if "" in fields:
        raise wrong_row(row, form)
    return fields


def _contacts(rows: "array[float]") -> Floats:
    return np.array(rows).reshape(-1, 4).T
