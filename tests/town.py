"""A generated town in the outdoor benchmarks' layout: a grid of streets, with shops and lights."""

import json
import math
import random
from itertools import product

from wayword.features.navgraph import GraphFolder
from wayword.features.sampling import sample_routes
from wayword.features.streets.outline import outline
from wayword.features.streets.templates import write_instruction

BLOCK, SIDE, BORDER = 5, 30, 10
"""In links of 10 m. The nodes south of the border are unseen."""
KINDS = "cafe", "bank", "pharmacy", "theatre"


def degrees(x, y):
    return f"{40.7 + y * 10 / 111_195:.7f},{-74 + x * 10 / 84_300:.7f}"


ASIDE = [40.7 + 245 / 111_195, -74.001, 40.71, -74 + 120 / 84_300]
"""The north-west corner."""


def node(x, y):
    return f"n_{x}-{y}"


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row}\n" for row in rows))


def write_town(data):
    """Write ``outdoor/`` as `wayword fetch map2seq` would, and return it."""
    folder, draw = data / "outdoor", random.Random(0)
    points = [
        (x, y) for x, y in product(range(SIDE + 1), repeat=2) if not (x % BLOCK and y % BLOCK)
    ]
    nodes = [f"{node(x, y)},0,{degrees(x, y)}" for x, y in points]
    write(folder / "graph/nodes.txt", nodes)
    marks = ("unseen" if y < BORDER else "seen" for _, y in points)
    write(folder / "graph/velma_nodes.txt", map(",".join, zip(nodes, marks, strict=True)))
    ways = {0: (0, 1), 90: (1, 0), 180: (0, -1), 270: (-1, 0)}
    links = ((x, y, way, x + dx, y + dy) for x, y in points for way, (dx, dy) in ways.items())
    write(
        folder / "graph/links.txt",
        (f"{node(x, y)},{way},{node(*to)}" for x, y, way, *to in links if tuple(to) in points),
    )
    places = []
    for x, y in points:
        if not (x % BLOCK or y % BLOCK):
            places.append((degrees(x, y), {"highway": "traffic_signals"}))
        elif draw.random() < 0.3:
            name = "".join(draw.choices("bdfgklmnprvz", k=5)).title() + "o, Inc"
            aside = draw.choice((-1, 1))
            where = degrees(x, y + aside) if x % BLOCK else degrees(x + aside, y)
            places.append((where, {"amenity": draw.choice(KINDS), "name": name}))
    write(
        folder / "osm/pois.txt", (f"{n},{at},{json.dumps(t)}" for n, (at, t) in enumerate(places))
    )

    graph, splits = GraphFolder(folder / "graph")["streets"], {"train": [], "dev": [], "test": []}
    for route in sample_routes([graph], 260, (9, 12), 0, seed=0):
        south = {int(name.partition("-")[2]) < BORDER for name in route.path}
        outlined = outline(graph, graph.walk(route.path, ""), route.heading)
        item = {
            "id": int(route.path_id),
            "route_panoids": route.path,
            "navigation_text": write_instruction(outlined, graph.places, route.path_id),
            "start_heading": round(math.degrees(route.heading)),
        }
        if len(south) == 1:
            splits[draw.choice(("dev", "test")) if True in south else "train"].append(item)
    for split, items in splits.items():
        write(folder / f"map2seq_unseen/{split}.json", map(json.dumps, items))
    return folder
