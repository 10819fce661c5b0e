"""Places blocks and edges with Graphviz, which is given only numbers: the pages write all the text."""

from __future__ import annotations

import importlib.util
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cuwarden.cfg.loops import Loop

MOST_BLOCKS = 400
MOST_EDGES = 800
"""Of one graph. The time that Graphviz takes grows faster than either."""
NO_GRAPHVIZ = (
    "Graphs need pygraphviz: install cuwarden with its html extra, or run pip install 'pygraphviz>=2'."
)
UNKNOWN = -1
"""The id of the node that unresolved edges lead to."""
_DEEPEST_LOOP = 8
_CHARACTER, _LINE, _MARGIN = 6.7, 13, 4  # pixels, for the style sheet's 11px monospace

Edges = Sequence[tuple[int, int | None, str]]


@dataclass(frozen=True, slots=True)
class Node:
    id: int
    lines: Sequence[str]
    style: str


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True, slots=True)
class Drawing:
    frame: Box
    nodes: Sequence[tuple[Node, Box]]
    edges: Sequence[tuple[str, str]]
    """Each with its kind and an SVG path."""
    loops: Sequence[tuple[Loop, Box]]


def available() -> bool:
    return importlib.util.find_spec("pygraphviz") is not None


def _size(node: Node) -> tuple[float, float]:
    return round(max(map(len, node.lines)) * _CHARACTER) + 14, len(node.lines) * _LINE + 9


def _dot(nodes: Sequence[Node], edges: Edges, loops: Sequence[Loop]) -> Iterator[str]:
    yield "digraph { nodesep=0.25; ranksep=0.3; nslimit=2; mclimit=0.5; edge [arrowsize=0.6];"
    yield 'node [shape=box, fixedsize=true, label=""];'
    for node in nodes:
        width, height = _size(node)
        yield f'"{node.id}" [width={width / 72:.3f}, height={height / 72:.3f}];'
    inner = defaultdict(list)
    for loop in loops:
        inner[loop.parent].append(loop)

    def clusters(parent: int | None) -> Iterator[str]:
        for loop in (each for each in inner[parent] if each.depth <= _DEEPEST_LOOP):
            yield f"subgraph cluster_{loop.header} {{ margin=14;"
            yield from clusters(loop.header)
            yield " ".join(map(str, loop.blocks)) + " }"

    yield from clusters(None)
    for number, (source, target, kind) in enumerate(edges):
        weight = 4 if kind in ("fallthrough", "call") else 1
        yield f'"{source}" -> "{UNKNOWN if target is None else target}" [id={number}, weight={weight}];'
    yield "}"


def _point(text: str) -> str:
    """Graphviz's y axis points up."""
    x, y = map(float, text.split(",")[-2:])
    return f"{x:.0f},{-y:.0f}"


def _path(spline: str) -> str:
    tip, start, *rest = spline.split()
    return f"M{_point(start)}C{' '.join(map(_point, rest))}L{_point(tip)}"


def _bounds(item: dict[str, Any], margin: int = 0) -> Box:
    left, bottom, right, top = (round(float(each)) for each in item["bb"].split(","))
    return Box(left - margin, -top - margin, right - left + 2 * margin, top - bottom + 2 * margin)


def draw(nodes: Sequence[Node], edges: Edges, loops: Sequence[Loop] = ()) -> Drawing | str:
    """A drawing, or why there is none."""
    if not available():
        return "Not drawn."
    if len(nodes) > MOST_BLOCKS or len(edges) > MOST_EDGES:
        return (
            f"Not drawn: {len(nodes):,} blocks and {len(edges):,} edges, where the limits are {MOST_BLOCKS} and "
            f"{MOST_EDGES}. cuwarden cfg --format dot gives the whole graph."
        )
    import pygraphviz

    if any(target is None for _, target, _ in edges):
        nodes = [*nodes, Node(UNKNOWN, ["unknown"], "unknown")]
    try:
        graph = pygraphviz.AGraph(string="\n".join(_dot(nodes, edges, loops)))
        placed = json.loads(graph.draw(format="json0", prog="dot"))
    except (OSError, ValueError) as error:
        return f"Not drawn: Graphviz failed ({error})."
    objects = {each["name"]: each for each in placed.get("objects", ())}

    def box(node: Node) -> Box:
        (x, y), (width, height) = map(float, objects[str(node.id)]["pos"].split(",")), _size(node)
        return Box(round(x - width / 2), round(-y - height / 2), width, height)

    clusters = ((loop, objects.get(f"cluster_{loop.header}", {})) for loop in loops)
    return Drawing(
        _bounds(placed, _MARGIN),
        [(node, box(node)) for node in nodes],
        [(edges[int(each["id"])][2], _path(each["pos"])) for each in placed.get("edges", ())],
        [(loop, _bounds(cluster)) for loop, cluster in clusters if "bb" in cluster],
    )
