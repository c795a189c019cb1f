"""Lines of fields as people save them: any common separator, comments, a title and a header."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from waflnet.topology.errors import TopologyError, check_limit

MAX_LINES = 10_000_000
_TOP = 30
"""A title and a header are looked for in so many rows."""

_COLUMNS = {
    "a": "source src from fromnodeid fromnode sourceid sourcenode sender node1 nodea id1 host1 user1 a u i",
    "b": "target dst dest destination to tonodeid tonode targetid targetnode receiver node2 nodeb id2 host2 "
    "user2 b v j",
    "start": "start starttime begin onset first tstart t0 time timestamp date datetime seconds ts t",
    "end": "end endtime stop terminus last tend t1",
    "round": "round",
    "duration": "duration",
}
_ROLES = {name: role for role, names in _COLUMNS.items() for name in names.split()}
_COMMENT = re.compile(r"\s*(#(?!(N/A|DIV/0!|REF!|VALUE!|NUM!|NAME\?))|%|//|```)")
# A trailing comment, or NetworkX's dictionary of attributes.
_REMARK = re.compile(r"\s(#(\s|[^\d,;\t#]*$)|\{).*")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_SPACED_NUMBERS = re.compile(r"[\d.]+( +[\d.]+)+")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]
"""A line's number and its fields."""


def is_number(field: str) -> bool:
    return len(field) < 64 and _NUMBER.fullmatch(field) is not None


def number(field: str, line: int) -> float:
    try:
        value = float(field)
    except ValueError:
        if _THOUSANDS.fullmatch(field):
            raise TopologyError(
                f"line {line}: the comma in {field!r} may mark decimals or thousands; "
                "write a decimal point and no thousands separator"
            ) from None
        value = float(field.replace(",", ".")) if is_number(field) else math.nan
    if not -1e18 < value < 1e18:
        raise TopologyError(f"line {line}: {field[:60]!r} is not a usable number; write one like 120 or 0.5")
    return value


def wrong_row(row: Row, form: str) -> TopologyError:
    line, fields = row
    return TopologyError(
        f"line {line}: expected `{form}`, but found {' '.join(fields)[:80]!r}; "
        "correct the line, put # before it, or set `format`"
    )


class Table:
    """The data rows of a text. `columns` gives the position of each role that a header names."""

    def __init__(self, text: str) -> None:
        check_limit(text.count("\n"), MAX_LINES, "lines", "cut the file to the part you need")
        if "\0" in text:
            raise TopologyError("it is not UTF-8 text; save the file as UTF-8")
        self._lines = text.split("\n")
        self._separator: str | None = None
        self._first = 0
        self._aligned = True
        self.columns: dict[str, int] = {}
        self.header: list[str] = []
        lines = [self._lines[line - 1] for line, _ in self._spread()]
        self._separator = _separator(lines)
        self._aligned = self._separator is None or (self._separator == "\t" and _padded_with_tabs(lines))
        self._skip_heading()
        self.sample = [fields for _, fields in self._spread()]
        """Rows from the top and from all over the file."""
        if not self.sample:
            raise TopologyError("it has no rows of data; check that this is the right file")

    def rows(self, step: int = 1) -> Iterator[Row]:
        for index in range(self._first, len(self._lines), step):
            text = self._lines[index]
            if not _COMMENT.match(text) and (fields := self._split(text, index + 1)):
                yield index + 1, fields

    def _spread(self) -> list[Row]:
        rows = dict(islice(self.rows(), 200)) | dict(self.rows(step=len(self._lines) // 400 | 1))
        return sorted(rows.items())

    def _split(self, text: str, line: int) -> list[str]:
        if "#" in text or "{" in text:
            text = text if self._separator and '"' in text else _REMARK.sub("", text)
        if '"' in text:
            if text.count('"') % 2:
                raise TopologyError(f"line {line}: a quotation mark is not closed; keep each row on one line")
            try:
                fields = next(csv.reader([text], delimiter=self._separator or " ", skipinitialspace=True))
            except csv.Error as error:
                raise TopologyError(f"line {line}: {error}; check its quotation marks") from error
        elif self._separator and self._separator in text:
            fields = text.split(self._separator)
        else:
            return text.split()
        fields = [field.strip() for field in fields]
        while fields and not fields[-1]:
            fields.pop()
        return list(filter(None, fields)) if self._aligned else fields

    def _skip_heading(self) -> None:
        """Goes past a header of known names; without one, past lines of words above a body of numbers."""
        top = list(islice(self.rows(), _TOP))
        body = [fields for _, fields in top[len(top) // 2 :] if any(map(is_number, fields[:3]))]
        numeric = len(body) == len(top) - len(top) // 2 and all(sum(map(is_number, row)) > 1 for row in body)
        for position, (line, fields) in enumerate(top):
            if sum(map(is_number, fields)) == len(fields):
                break
            columns = _columns(fields)
            # Single letters are also common node ids: `a b` is a header only above numbers or with a time.
            if columns and (numeric or len(columns) > 2 or len(fields[columns["a"]]) > 1):
                if any(_is_link(above, fields) for _, above in top[:position]):
                    break
                self._first, self.columns, self.header = line, columns, fields
                return
        for line, fields in top if numeric else ():
            fits = len(fields) == len(body[-1])
            if is_number(fields[0]) or (fits and (is_number(fields[1]) or self._recurs(line, fields))):
                break
            self._first = line
        if top and top[0][0] > 1 and not self._first:
            self._read_commented_header(*top[0])

    def _recurs(self, line: int, fields: list[str]) -> bool:
        ends = set(fields[:2])
        return any(other > line and not ends.isdisjoint(row[:2]) for other, row in self.rows())

    def _read_commented_header(self, line: int, fields: list[str]) -> None:
        names = re.split(r"[\s,;|]+", self._lines[line - 2].strip("#%/ \t"))
        if len(names) == len(fields):
            self.columns, self.header = _columns(names), names


def _is_link(row: list[str], header: list[str]) -> bool:
    """Whether a row above a would-be header shares a node with it, as in `hub source`, `source target`."""
    return len(row) == len(header) and row != header and not set(row[:2]).isdisjoint(header[:2])


def _columns(names: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for position, name in enumerate(names):
        role = _ROLES.get(re.sub(r"\(s\)|\[s\]|[\W_]", "", name.lower()))
        if role in columns and name.lower() in ("from", "to"):  # as in `a, b, from, to`
            role = "start" if role == "a" else "end"
        if role:
            columns.setdefault(role, position)
    return columns if {"a", "b"} <= columns.keys() else {}


def _padded_with_tabs(lines: list[str]) -> bool:
    """Whether runs of tabs only align the columns, rather than stand for empty cells."""
    cells = [line.rstrip().split("\t") for line in lines if "\t" in line.strip()]
    padded = ["" in row for row in cells]
    return all(padded) or (any(padded) and len({len(row) - row.count("") for row in cells}) == 1)


def _separator(lines: list[str]) -> str | None:
    """The mark that divides at least half of the lines into fields, or None for blanks."""
    votes: Counter[str] = Counter()
    for line in lines:
        text = re.sub(r'"[^"]*"', "x", _REMARK.sub("", line[:2000])).strip()
        decimal_commas = len(text.split()) > 2 and not re.search(r"\D,|,\D", text)
        for mark in "\t;|" if decimal_commas else "\t;|,":
            fields = text.split(mark)
            if len(fields) > 1 and not any(_SPACED_NUMBERS.fullmatch(field.strip()) for field in fields):
                votes[mark] += 1
                break
    return next((mark for mark, count in votes.most_common(1) if 2 * count >= len(lines)), None)
