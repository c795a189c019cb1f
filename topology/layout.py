"""Where to draw the nodes of a graph."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def layout(count: int, links: ArrayLike) -> NDArray[np.float64]:
    """A row `x, y` between −1 and 1 for each of the nodes 0 to `count` − 1. A link is a row `a, b`."""
    pairs = np.asarray(links).reshape(-1, 2).tolist()
    if count >= 500 or 4 * len({frozenset(pair) for pair in pairs}) > count * (count - 1):  # large or dense
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        return np.column_stack([np.cos(angles), np.sin(angles)])
    import networkx as nx

    graph = nx.empty_graph(count)
    graph.add_edges_from(pairs)
    places = nx.kamada_kawai_layout(graph) if nx.is_connected(graph) else nx.spring_layout(graph, seed=1)
    return np.array([places[node] for node in range(count)], dtype=np.float64)
