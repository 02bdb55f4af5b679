"""Notes on nodes: kept when a graph is numbered anew, and written as comments."""

from collections.abc import Mapping

from treepolicy.policy.graph import Graph


def carried(notes: Mapping[int, str], graph: Graph) -> dict[int, str]:
    """The notes of the graph from which `graph` was made by one `replace` or `redirect`."""
    return {node: notes[old] for node, old in enumerate(graph.origins.tolist()) if notes.get(old)}


def joined(*notes: str) -> str:
    """One note that says what these say, each once."""
    return "\n".join(dict.fromkeys(filter(None, notes)))


def as_comments(note: str, indent: str) -> list[str]:
    """Whatever a note holds, it stays inside its comment."""
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in note.splitlines())
    return [f"{indent}# {line}".rstrip() for line in lines]
