"""What stands under the picture: the signals, the size and the return, and how to read it."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from treepolicy.exporters.captions import fallback_phrase, mask_phrase, return_phrase, size_phrase
from treepolicy.exporters.picture.markup import bold, more, small, stack, text
from treepolicy.exporters.picture.nodes import Nodes
from treepolicy.exporters.subgraphs import subgraphs
from treepolicy.phrasing import counted
from treepolicy.policy import Schema, TreePolicy
from treepolicy.policy.effects import recorded_spreads
from treepolicy.policy.names import with_unit

MAX_SIGNALS = 16

_WIDTH = 76
_LINES_OF_A_SIGNAL = 4


def write_caption(policy: TreePolicy, parts: Sequence[Nodes], digits: int) -> str:
    """Comes after the nodes, whose labels note whether they rounded a number."""
    n_shown = sum(len(part.shown) for part in parts)
    size, env = size_phrase(policy), policy.provenance.redacted().env or ""
    env = PurePath(env).name if ".py:" in env else env  # Its folder would widen the picture.
    is_cut = n_shown < policy.n_splits
    notes = (line for note in _notes(policy, parts, digits) for line in textwrap.wrap(note, _WIDTH))
    return stack(
        small(" "),
        *_signals(policy.schema),
        bold(text(f"{env}: {size}" if env else size)),
        return_phrase(policy),
        f"<i>Cut to {n_shown} of {policy.n_splits:,} splits.</i>" if is_cut else "",
        *(small(text(line)) for line in notes),
        align="left",
    )


def _signals(schema: Schema) -> Iterator[str]:
    for signal in schema.signals[:MAX_SIGNALS]:
        name = with_unit(signal.name, signal.unit)
        first, *rest = textwrap.wrap(
            signal.expression,
            _WIDTH - min(len(name), 30),
            max_lines=_LINES_OF_A_SIGNAL,
            placeholder=" …",
        )
        if note := textwrap.shorten(signal.note, _WIDTH, placeholder=" …"):
            yield small(f"<i># {text(note)}</i>")
        yield f"{bold(text(name))} = {text(first)}"
        yield from (f"    {text(line)}" for line in rest)
    if schema.signals:
        yield more(len(schema.signals) - MAX_SIGNALS, "signal")
        yield small(" ")


def _notes(policy: TreePolicy, parts: Sequence[Nodes], digits: int) -> Iterator[str]:
    if policy.fallback is not None:
        yield fallback_phrase(policy)
    if policy.schema.masked:
        yield mask_phrase(policy.schema)
    if any(
        part.is_guard(node) for part in subgraphs(policy) for node in range(part.graph.n_splits)
    ):
        yield "A box with corners is a guard: it keeps the claim that it names."
    if any(part.has_visits for part in parts):
        pale = "; a pale edge was never taken" * any(part.has_unused_edges for part in parts)
        yield f"Edge width shows the share of steps{pale}."
    has_effects = recorded_spreads(policy) is not None
    if has_effects and any(part.labels.has_sums for part in parts):
        yield "Terms are in order of effect: weight times the feature's spread there."
    if any(part.labels.has_table for part in parts):
        measure = "effect" if has_effects else "weight, since no episode is recorded"
        yield f"Each column is a sum. The darker a cell, the larger its {measure}."
    if any(part.labels.has_rounded for part in parts):
        yield f"Numbers are rounded to {counted(digits, 'significant digit')}."
    if any(feature.clamp for feature in policy.schema.features if not feature.excluded):
        yield "Features are first clamped; the rule text gives the limits."
