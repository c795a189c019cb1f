"""A page's content, and its HTML: the same for `report.html` and for the live view."""

import base64
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from waflnet.core.data.store import Array
from waflnet.report.chart import MOST_LINKS, Chart
from waflnet.report.folder import MARK
from waflnet.report.library import chart_library
from waflnet.report.tables import Table

MOST_ROWS = 500
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def load_templates() -> None:
    for name in _TEMPLATES.list_templates(["html", "css", "js"]):
        _TEMPLATES.get_template(name)


@dataclass
class Choices:
    """What a reader can choose among, and what is chosen at first. Participants are positions in `ids`."""

    who: int
    round: int
    end: int
    evaluations: Array
    axes: Sequence[Mapping[str, Array]]
    ids: Sequence[str]
    labels: Sequence[str]
    attackers: Sequence[int] = ()
    #: The rows a, b, first and last of all contacts, and of those in which a attacks b.
    links: Array = field(default_factory=lambda: np.empty((4, 0), int))
    attacks: Array = field(default_factory=lambda: np.empty((4, 0), int))

    @property
    def params(self) -> dict[str, Any]:
        """As `chart.py` describes them."""
        names = list(self.labels)
        for who in self.attackers:
            names[who] = f"victims of {self.ids[who]}"
        chosen = {
            "who": self.who,
            "round": self.round,
            "evaluated": self.round,
            "axis": "round",
            "cursor": False,
        }
        ends = {name: max(run[name][-1] for run in self.axes if name in run) or 1 for name in self.axes[0]}
        return chosen | {"axes": self.axes, "ends": ends, "names": names, "attackers": self.attackers}


@dataclass
class Page:
    title: str
    subtitle: str
    #: For each figure of a run that is not clean.
    stamp: str = ""
    warnings: Sequence[str] = ()
    headlines: Sequence[tuple[str, str]] = ()
    tables: Sequence[Table] = ()
    scenario: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)
    choices: Choices | None = None
    charts: Sequence[Chart] = ()

    def content(self) -> str:
        """The part that changes as a run goes on."""
        return _TEMPLATES.get_template("content.html").render(page=self, most_rows=MOST_ROWS, **self._data())

    def html(self, content: str = "", live: int | None = None) -> str:
        """`live` is the version of the `content`, if the page is to ask its server for later ones."""
        template = _TEMPLATES.get_template("page.html")
        return template.render(
            page=self,
            content=content or self.content(),
            live=live is not None,
            version=live,
            mark=MARK,
            library=chart_library(),
        )

    def _data(self) -> dict[str, str]:
        """JSON in which each array is a reference into one block of compressed bytes."""
        block, references = bytearray(), dict[bytes, list[Any]]()

        def refer(array: Array) -> dict[str, Any]:
            if array.dtype.kind != "f":
                array = array.astype(
                    np.uint16 if array.min(initial=0) >= 0 and array.max(initial=0) < 2**16 else np.int32
                )
            if (key := array.dtype.char.encode() + array.tobytes()) not in references:
                block.extend(bytes(-len(block) % 8))
                references[key] = [array.dtype.name, len(block), len(array)]
                block.extend(key[1:])
            return {"$array": references[key]}

        data: dict[str, Any] = {"charts": [], "mostLinks": MOST_LINKS}
        if choices := self.choices:
            data |= vars(choices) | {
                "params": choices.params,
                "links": [*choices.links],
                "attacks": [*choices.attacks],
            }
            data["charts"] = [vars(chart) | {"spec": chart.whole_spec(self.stamp)} for chart in self.charts]
        text = json.dumps(plain(data, refer), separators=(",", ":")).replace("<", "\\u003c")
        return {"data": text, "arrays": base64.b64encode(zlib.compress(block, 1)).decode()}


def plain(value: Any, array: Any = None) -> Any:
    """What JSON can hold. An array goes through `array`, or else becomes a list."""
    if isinstance(value, np.ndarray) and array:
        return array(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(each, array) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each, array) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
