"""Charts of who was in contact with whom."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from waflnet.analysis.attack_timeline import AttackTimeline, contacts_of, spans
from waflnet.analysis.damage import Damage
from waflnet.core.data.store import Array
from waflnet.report.chart import (
    BLUE,
    CURSOR,
    GRAY,
    INK,
    MOST_LINKS,
    ORANGE,
    RED,
    Chart,
    Rows,
    Spec,
    calculate,
    categories,
    place_span,
    x_axis,
)
from waflnet.report.results import MOST_HEADLINE_VALUES, shown_rows
from waflnet.topology import Topology

_MOST_PLACES, _MOST_LABELS = 300_000, 40
_SHAPES = {"node": "circle", "server": "square", "attacker": "triangle-up"}


@lru_cache(4)
def _layout(contacts: Topology) -> Array:
    from waflnet.topology.layout import layout

    pairs = np.unique(contacts.intervals[0] << 32 | contacts.intervals[1])
    points = layout(len(contacts.nodes), np.array([pairs >> 32, pairs & 0xFFFFFFFF]).T)
    points = points - points.mean(0)
    points = points @ np.linalg.eigh(points.T @ points)[1][:, ::-1]  # its longest side lies flat
    wide, tall = np.ptp(points, axis=0).clip(1e-9)
    return np.asarray(points * [1, np.clip(0.5 * wide / tall, 1, 2)])


def lay_out(contacts: Topology) -> None:
    """Ahead of the report, which then finds it done."""
    if not np.isfinite(contacts.tracks(np.zeros(1))).any():
        _layout(contacts)


def _places(timeline: AttackTimeline) -> tuple[Array, bool]:
    """By frame and participant, and whether they are real. The frames are spread evenly over the rounds."""
    contacts, end = timeline.run.plan.contacts, timeline.end
    order = np.argsort([timeline.position[id] for id in contacts.nodes])
    frames = np.linspace(0, end, min(end + 1, _MOST_PLACES // len(order)))
    # The middle of a round, since a contact in it may come at any moment.
    places = contacts.tracks((frames - 0.5).clip(0) * contacts.seconds_per_round)[:, order]
    if not (placed := np.isfinite(places).any((0, 2))).any():
        return _layout(contacts)[None, order], False
    low, high = np.nanmin(places, (0, 1)), np.nanmax(places, (0, 1))
    size = (high - low).max() or 1
    places[:, ~placed, 0] = low[0] + np.linspace(0, high[0] - low[0] or size, (~placed).sum() + 2)[1:-1]
    places[:, ~placed, 1] = high[1] + size / 10
    return places[:1] if (places == places[0]).all() else places, True


def topology(damage: Damage) -> Iterator[Chart]:
    timeline, metric, rows = damage.timeline, damage.timeline.metric, shown_rows(damage, MOST_HEADLINE_VALUES)
    places, real = _places(timeline)
    low, high = np.nanmin(places, (0, 1)), np.nanmax(places, (0, 1))
    places, (wide, tall) = (places - (low + high) / 2).astype(np.float32), (high - low).clip(1e-9)
    rounds, values = timeline.rounds[rows].astype(np.int32), timeline.headline[rows].astype(np.float32)
    participants = [
        {"who": who, "id": id, "role": str(timeline.roles[who]), "rounds": rounds, "values": values[:, who]}
        | {"xs": places[:, who, 0], "ys": places[:, who, 1]}
        for who, id in enumerate(timeline.ids)
    ]
    frame = f"min(round, {timeline.end}) * {(len(places) - 1) / max(timeline.end, 1)!r}"
    params = [
        {"name": "frame", "expr": f"min({frame}, {len(places) - 1})"},
        {"name": "zoom", "expr": f"min((width - 40) / {float(wide)!r}, (height - 44) / {float(tall)!r})"},
    ]

    def at(end: str) -> Rows:
        x, y = (
            f"lerp([datum.{v}{end}[floor(frame)], datum.{v}{end}[ceil(frame)]], frame % 1)"
            for v in ("xs", "ys")
        )
        pixels = {f"x{end}": f"width / 2 + zoom * {x}", f"y{end}": f"height / 2 - zoom * {y}"}
        return [*calculate(**pixels), {"filter": f"isFinite(datum.x{end})"}]

    def links(data: str, **look: object) -> Spec:
        ends = [
            {
                "lookup": key,
                "from": {"data": {"name": "participants"}, "key": "who", "fields": ["xs", "ys", "id"]},
            }
            | {"as": [f"xs{end}", f"ys{end}", name]}
            for key, end, name in (("a", "", "id"), ("b", "2", "peer"))
        ]
        kind = calculate(role=repr("link" if data == "links" else "attack"), round="round")
        encoding = xy | {"x2": {"field": "x2"}, "y2": {"field": "y2"}}
        mark = {"type": "rule", **look}
        return {
            "data": {"name": data},
            "transform": [*ends, *at(""), *at("2"), *kind],
            "mark": mark,
            "encoding": encoding,
        }

    def marks(shown: str, mark: Spec, **encoding: object) -> Spec:
        transform = [
            {"filter": shown},
            *at(""),
            *calculate(value=value, round="evaluated"),
            *calculate(tip=tip),
        ]
        return {
            "data": {"name": "participants"},
            "transform": transform,
            "mark": mark,
            "encoding": xy | encoding,
        }

    xy: Spec = {name: {"field": name, "type": "quantitative", "scale": None} for name in "xy"}
    style = ".2~%" if metric.scale == 100 else ".4~g"
    value, measured = (
        "datum.values[indexof(datum.rounds, evaluated)]",
        "isFinite(datum.values[indexof(datum.rounds, evaluated)])",
    )
    tip = (
        f"datum.role + ' ' + datum.id + (isFinite(datum.value) ? ': ' + format(datum.value, '{style}') : '')"
    )
    few = len(participants) <= _MOST_LABELS
    size = 170 if few else max(24, 7000 // len(participants))
    shape: Spec = {"field": "role", "type": "nominal", "legend": None}
    shape["scale"] = {"domain": list(_SHAPES), "range": list(_SHAPES.values())}
    point = {
        "type": "point",
        "size": size,
        "opacity": 1,
        "stroke": INK,
        "strokeWidth": 0.7,
        "cursor": "pointer",
    }
    fill = {
        "field": "value",
        "type": "quantitative",
        "scale": {
            "type": "quantize",
            "domain": _color_range(damage),
            "scheme": {"name": "viridis", "count": 10},
        }
        | {"reverse": not metric.higher_is_better},
        "legend": {
            "title": metric.label,
            "format": ".0%" if metric.scale == 100 else ".3~g",
            "direction": "horizontal",
        }
        | {"gradientLength": 240, "gradientThickness": 8, "labelOverlap": "parity", "labelSeparation": 4},
    }
    label = {
        "type": "text",
        "dy": {"expr": "datum.role == 'attacker' && datum.who % 2 ? -15 : 17"},
        "color": INK,
        "fontSize": 11,
        "limit": 80,
    }
    layers = [
        links("links", color=GRAY, opacity=0.7 if few else 0.3),
        links("attacks", color=RED, strokeWidth=2 if few else 1),
        marks(
            "datum.who == who",
            {"type": "point", "size": 2.5 * size + 120, "stroke": ORANGE, "strokeWidth": 2.5},
        ),
        marks(measured, point, fill=fill, shape=shape),
        marks(f"datum.role != 'attacker' && !{measured}", point | {"fill": GRAY}, shape=shape),
        marks("datum.role == 'attacker'", point | {"fill": RED, "size": max(size, 90)}, shape=shape),
        marks("true" if few else "datum.who == who", label, text={"field": "id"}),
    ]
    caption = "Circles are nodes, a square is the server, triangles are attackers, and red lines attacks. "
    caption += (
        "Places are real; whoever has none stands above the others."
        if real
        else "Places follow the links, and are not positions."
    )
    caption += f" It draws at most {MOST_LINKS:,} links, the chosen one's first." * (
        timeline.links.shape[1] > MOST_LINKS
    )
    spec = {"height": 250 if few else 380, "params": params, "layer": layers}
    columns = ("role", "id", "peer", "round", "value")
    yield Chart(
        "topology", "Network", caption, spec, {"participants": participants}, columns, ("links", "attacks")
    )


def _color_range(damage: Damage) -> list[float]:
    """The poor values of the run's first quarter would use up the colors."""
    timeline = damage.timeline
    start = min(timeline.rounds[-1] / 4, damage.worst.round if damage.worst else np.inf)
    values = timeline.headline[timeline.rounds >= start]
    if not len(values := values[np.isfinite(values)]):
        return [0, 1]
    low, high = values.min(), values.max()
    if timeline.metric.scale == 100:
        low, high = min(np.floor(low * 10), 9) / 10, np.ceil(high * 10) / 10
    return [float(low), float(high if high > low else low + (0.1 if timeline.metric.scale == 100 else 1))]


def contacts(timeline: AttackTimeline) -> Iterator[Chart]:
    """They come from the contacts themselves, so one between two evaluations is there too."""
    if timeline.active:
        _, victims, first, last = contacts_of(timeline.active)
        gap = 0
        while (found := spans(victims, first, last + gap)).shape[1] > max(MOST_LINKS, len(timeline.ids)):
            gap = 2 * gap + 1
        rows = [
            {"who": who, "with": timeline.ids[who], "first": a, "last": b - gap, "kind": "under attack"}
            for who, a, b in found.T.tolist()
        ]
        caption = "When each victim was in contact with an attacker that attacked."
        caption += f" Gaps of up to {gap:,} rounds are closed; each node's own contacts are exact." * bool(
            gap
        )
        spec = _bars("victims", "victim", min(len(np.unique(victims)), 12))
        yield Chart(
            "attacks", "Contacts with attackers", caption, spec, {"victims": rows}, ("with", "first", "last")
        )
    if timeline.links.size:
        caption = "Every contact of the chosen participant."
        if np.bincount(timeline.links[:2].ravel()).max() > MOST_LINKS:
            caption = f"The chosen participant's contacts, or the {MOST_LINKS:,} nearest to the chosen round."
        spec = _bars("contacts", "peer", min(len(timeline.ids), 12))
        yield Chart(
            "contacts", "Contacts", caption, spec, {}, ("with", "first", "last", "kind"), ("contacts",)
        )


def _bars(data: str, title: str, rows: int) -> Spec:
    color = categories("kind", ["contact", "under attack"], [BLUE, RED])
    color["legend"] = color["legend"] if data == "contacts" else None
    axis = {"title": title, "labelOverlap": "greedy", "ticks": False}
    bars = {
        "data": {"name": data},
        "transform": [
            *place_span(),
            *calculate(tip="datum['with'] + ': rounds ' + datum.first + ' to ' + datum.last"),
        ],
        "mark": {"type": "bar", "strokeWidth": 0.8, "height": {"expr": "min(0.7 * bandwidth('y'), 14)"}},
        "encoding": {
            "x": x_axis(),
            "x2": {"field": "x2"},
            "y": {"field": "with", "type": "nominal", "sort": {"field": "who", "op": "min"}, "axis": axis},
            "fill": color,
            "stroke": color,
        },
    }
    return {"height": 30 + 15 * rows, "layer": [bars, CURSOR]}
