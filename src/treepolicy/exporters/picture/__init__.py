"""A policy as a picture for a paper. In SVG, node N has the id `node-N`, and the edges that leave
it `edge-N-yes` and `edge-N-no`. Leaf L has the class `leaf-L`. The options are `to_dot`'s.
"""

from typing import Any

from treepolicy.exporters.picture.dot import to_dot
from treepolicy.exporters.picture.drawing import draw
from treepolicy.policy import TreePolicy

__all__ = ["to_dot", "to_pdf", "to_png", "to_svg"]


def to_svg(policy: TreePolicy, **options: Any) -> str:
    """One `<svg>` element, which stands as a file or inside a page."""
    document = draw(to_dot(policy, **options), "svg").decode()
    # Graphviz writes a hyphen as a character reference, which a search for a name would miss.
    return document[document.index("<svg") :].replace("&#45;", "-")


def to_png(policy: TreePolicy, **options: Any) -> bytes:
    return draw(to_dot(policy, **options), "png")


def to_pdf(policy: TreePolicy, **options: Any) -> bytes:
    return draw(to_dot(policy, **options), "pdf")
