"""Which format a table has. Where two readings are plausible, the user is asked."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Literal, get_args

from waflnet.topology.errors import TopologyError
from waflnet.topology.files.table import Table, is_number
from waflnet.topology.files.trace import UNIX_TIME

Format = Literal[
    "wafl", "decentralizepy", "edgelist", "graphml", "one", "haggle", "sociopatterns", "bonnmotion"
]
FORMATS: tuple[Format, ...] = get_args(Format)

Rows = list[list[str]]
_ENDS = {"end", "ended", "finish", "stop", "until", "duration", "down", "last"}
_TIMES = {
    *("time", "timestamp", "timestep", "ts", "date", "start", "begin", "when", "sec", "ms", "minute", "hour"),
    *("day", "round", "epoch", "step", "tick", "frame", "slot", "snapshot"),
}


def detect(table: Table, suffix: str) -> Format:
    rows = table.sample
    if any(len(row) > 4 and row[1].upper() == "CONN" for row in rows):
        return "one"
    if table.columns:
        _refuse_unread_times(table)
    if "start" in table.columns:
        return "haggle" if table.columns.keys() & {"end", "duration"} else "sociopatterns"
    if "round" in table.columns:
        return "sociopatterns"
    if table.columns:
        return "edgelist"
    if suffix == ".movements":
        return "bonnmotion"
    if len(rows[0]) == 1 and rows[0][0].isdecimal():
        return "decentralizepy"
    # A few broken lines must not hide the format: its reader will name them.
    width = sorted(map(len, rows))[len(rows) // 2]
    usual = [row for row in rows if len(row) == width]
    tests: dict[Format, bool] = {
        "edgelist": _is_edge_list(usual) or suffix == ".edgelist",
        "haggle": width == 6 and _mostly(_is_haggle, usual),
        "sociopatterns": width >= 3 and _is_sociopatterns(usual),
        "bonnmotion": _mostly(_is_path, rows)
        and any(_is_fraction(field) for row in rows for field in row[1:3]),
    }
    found = [format for format, fits in tests.items() if fits]
    if len(found) == 1:
        return found[0]
    raise TopologyError(
        f"rows like {' '.join(usual[0])[:60]!r} can be read in more than one way, or in none. "
        "Set `format` (--format) to edgelist for `a b ...`, sociopatterns for `t i j`, haggle for "
        "`a b start end`, bonnmotion for `t x y ...`, or one for `t CONN a b up`; "
        "or add a header such as `source target time`"
    )


def _refuse_unread_times(table: Table) -> None:
    """Without its times, a trace would pass for a static graph, or its contacts for instants."""
    if "round" in table.columns or ("start" in table.columns and table.columns.keys() & {"end", "duration"}):
        return
    words, fix = (_ENDS, "end or duration") if "start" in table.columns else (_TIMES, "time, start or round")
    for position, name in enumerate(table.header):
        if position not in table.columns.values() and words & {*re.findall("[a-z]+", _spaced(name))}:
            raise TopologyError(
                f"the column {name!r} may say when contacts happen. If so, name it {fix}; "
                f"to leave it out, set `format` to {'sociopatterns' if words is _ENDS else 'edgelist'}"
            )


def _spaced(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _mostly(test: Callable[[list[str]], bool], rows: Rows) -> bool:
    return sum(map(test, rows)) > 0.6 * len(rows)


def _value(field: str) -> float:
    """NaN for a word, which then fails every comparison."""
    return float(field.replace(",", ".") if is_number(field) else "nan")


def _is_fraction(field: str) -> bool:
    return _value(field) % 1 > 0


def _is_edge_list(rows: Rows) -> bool:
    """Two columns; or more, if the first cannot be a time or the third cannot be a node."""
    if len(rows[0]) <= 2:
        return True
    first, second, third = list(zip(*rows, strict=True))[:3]
    labels = not any(map(is_number, third))
    if not _mostly(lambda row: is_number(row[0]), rows):
        linked = not set(first).isdisjoint(second) or (not any(map(is_number, second)) and not labels)
        return linked and (labels or len(rows[0]) == 3) and not any(_value(x) > UNIX_TIME for x in third)
    weights = any(is_number(field) and not field.isdecimal() for field in third)
    return len(rows[0]) == 3 and (weights or labels) and all(map(str.isdecimal, first + second))


def _is_haggle(row: list[str]) -> bool:
    ids = row[0] != row[1] and not any(map(_is_fraction, row[:2]))
    return ids and _value(row[2]) <= _value(row[3]) and _value(row[4]) % 1 == 0 and _value(row[4]) > 0


def _is_sociopatterns(rows: Rows) -> bool:
    """The first column is a clock, Unix time or in steps of 20 s, and the second is none."""

    def clock(column: int) -> bool:
        times = [_value(row[column]) for row in rows if is_number(row[column])]
        steps = len(set(times)) > 2 and all((time - times[0]) % 20 == 0 for time in times)
        return len(times) > 0.6 * len(rows) and (steps or min(times) > UNIX_TIME)

    return clock(0) and not clock(1) and not any(_is_fraction(field) for row in rows for field in row[1:3])


def _is_path(row: list[str]) -> bool:
    times = [_value(field) for field in row[::3]]
    return len(row) % 3 == 0 and times[0] == 0 and all(a <= b for a, b in pairwise(times))
