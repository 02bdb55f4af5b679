"""Keeps each note with its node when a graph is numbered anew."""

from collections.abc import Mapping

from treepolicy.graph.structure import Graph


def carried(notes: Mapping[int, str], graph: Graph) -> dict[int, str]:
    """The notes of the graph from which `graph` was made by one `replace` or `redirect`."""
    return {node: notes[old] for node, old in enumerate(graph.origins.tolist()) if notes.get(old)}


def notes_by_node(graph: Graph, by_handle: Mapping[int, str], *, n_splits: int) -> dict[int, str]:
    """For a graph from a `GraphBuilder` that was given `n_splits` splits."""
    return carried({h if h >= 0 else n_splits + ~h: note for h, note in by_handle.items()}, graph)
