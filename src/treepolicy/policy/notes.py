"""Notes on nodes, which are kept when a graph is numbered anew."""

from collections.abc import Iterable, Mapping

from treepolicy.policy.graph import Graph


def by_node(notes: Iterable[str | None]) -> dict[int, str]:
    return {node: note for node, note in enumerate(notes) if note}


def carried(notes: Mapping[int, str], graph: Graph) -> dict[int, str]:
    """The notes of the graph from which `graph` was made by one `replace` or `redirect`."""
    return by_node(map(notes.get, graph.origins.tolist()))


def joined(*notes: str | None) -> str:
    """One note that says what these say, each once."""
    return "\n".join(dict.fromkeys(filter(None, notes)))
