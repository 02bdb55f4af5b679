"""`Diff`: what changed from one policy to another, as text, as HTML and as JSON."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import ExitCode, TreePolicyError
from treepolicy.exporters.captions import printable
from treepolicy.files import PathLike
from treepolicy.language import format_number
from treepolicy.phrasing import counted
from treepolicy.policy import Actions, Floats, TreePolicy
from treepolicy.rollouts.comparison import Comparison
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.statistics import Estimate, size_of
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.rule_changes import RuleChange, rule_changes
from treepolicy.verification.proofs.verdicts import Verdict
from treepolicy.verification.requirements.reading import read_requirements
from treepolicy.views.pages import render
from treepolicy.views.steps import is_faulty

MAX_LISTED_RULES = 60
MAX_LISTED_FEATURES = 24
# Continuous actions differ when one number does by more than this share of its range.
TOLERANCE = 0.01


class Line(NamedTuple):
    """`mark` is +, - or ~ for what came, went or changed. A `depth` above 0 is a detail."""

    text: str
    mark: str = ""
    depth: int = 0


@dataclass(frozen=True)
class ClaimChange:
    """A verdict is None where the claim uses a name that the policy does not have."""

    claim: str
    before: Verdict | None
    after: Verdict | None

    @property
    def change(self) -> Literal["gained", "lost", "kept", "broken in both", "unknown"]:
        held, holds = _is_proved(self.before), _is_proved(self.after)
        if held is None or holds is None:
            return "unknown"
        if held:
            return "kept" if holds else "lost"
        return "gained" if holds else "broken in both"

    def to_dict(self) -> dict[str, Any]:
        before, after = (verdict and verdict.to_dict() for verdict in (self.before, self.after))
        return {"claim": self.claim, "change": self.change, "before": before, "after": after}


def claim_changes(old: TreePolicy, new: TreePolicy, file: PathLike | None) -> list[ClaimChange]:
    """The file speaks in the later policy's names, and each policy's record in its own."""
    readings = [read_requirements(new.schema, requirements=file)]
    readings += [
        read_requirements(p.schema, recorded=p.provenance.requirements) for p in (old, new)
    ]
    # A claim keeps the constants of the first to state it, although the next may have changed one.
    lines: dict[str, list[str]] = {}
    for reading in readings:
        for claim in reading.claims:
            lines.setdefault(claim.text, [*reading.constants, claim.text])
    return [ClaimChange(t, _verdict(old, own), _verdict(new, own)) for t, own in lines.items()]


def _verdict(policy: TreePolicy, lines: list[str]) -> Verdict | None:
    try:
        (claim,) = read_requirements(policy.schema, recorded=lines).claims
    except TreePolicyError:
        return None
    return prove(policy, claim)


def _is_proved(verdict: Verdict | None) -> bool | None:
    """None if that is not known, or if the claim's condition never holds."""
    return {"proved": True, "counterexample": False}.get(verdict.status) if verdict else None


@dataclass(frozen=True)
class Example:
    """A state that the policy `visited_by` reached, with each policy's action there.

    `signals` are those of both, the later one's where a name is in both. `allowed` is the mask.
    """

    visited_by: str
    seed: int
    step: int
    observation: dict[str, float]
    before: Any
    after: Any
    signals: dict[str, float]
    allowed: list[str] | None
    scenario: str


@dataclass(frozen=True)
class Disagreement:
    """How often two policies act differently on the states that they visited.

    That is over the `states` of both in all scenarios, and then over those of each.
    `tolerance` is the share of its range by which a continuous action may differ and still agree.
    """

    share: float
    states: int
    share_before: float
    share_after: float
    tolerance: float | None
    example: Example | None

    @classmethod
    def of(cls, before: Evaluation, after: Evaluation) -> "Disagreement":
        """The example is the largest gap. Among equals, it is the first in the episode whose
        return changed most, which is where the two part.
        """
        assert before.policy is not None and after.policy is not None
        actions = before.policy.schema.actions
        names = list(after.scenarios) or [""]
        visits = [(e.name, n, e.scenarios.get(n, e)) for e in (before, after) for n in names]
        traces = [played.trace() for *_, played in visits]
        old, new = ([_in_place_of(t, p) for t in traces] for p in (before.policy, after.policy))
        taken = [np.concatenate([_decided(trace) for trace in both]) for both in (old, new)]
        gaps, ends = _gaps(actions, *taken), np.cumsum([len(trace.rewards) for trace in traces])
        example = None
        if gaps.any():
            returns = np.array([played.returns for *_, played in visits])
            moved = np.abs(returns - np.roll(returns, len(names), axis=0))
            stakes = np.concatenate(list(map(Trace.per_step, traces, moved)))
            row = int(np.lexsort((-stakes, -gaps))[0])
            at = int(np.searchsorted(ends, row, side="right"))
            step = int(row - ends[at] + len(traces[at].rewards))
            answers = (each[row].tolist() for each in taken)
            example = _example(*visits[at][:2], old[at], new[at], step, *answers)
        differs, n_before = gaps > TOLERANCE, ends[len(names) - 1]
        return cls(
            float(differs.mean()),
            len(gaps),
            float(differs[:n_before].mean()),
            float(differs[n_before:].mean()),
            None if actions.is_choice.all() else TOLERANCE,
            example,
        )

    def to_dict(self) -> dict[str, Any]:
        """An example has a `scenario` only if it is in one, and a lost reading is None."""
        data = asdict(self)
        if example := data["example"]:
            for key in ("observation", "signals"):
                example[key] = {n: v if np.isfinite(v) else None for n, v in example[key].items()}
            if not example["scenario"]:
                del example["scenario"]
        return data


def _in_place_of(trace: Trace, policy: TreePolicy) -> Trace:
    """The same steps as `policy` reads them. Its signals remember the actions that were taken."""
    inputs = trace.inputs
    if trace.schema.digits != policy.schema.digits:  # Only one reads a state as digits.
        inputs = policy.schema.decode(trace.schema.to_entries(inputs))
    return replace(trace, schema=policy.schema, policy=policy, inputs=inputs)


def _decided(trace: Trace) -> NDArray[Any]:
    assert trace.policy is not None
    policy = trace.policy
    schema, lengths = trace.schema, trace.episodes.lengths
    if not is_faulty(trace).any():
        return schema.actions.as_rows(policy.decide_batch(trace.x, trace.masks))
    entries = schema.to_entries(trace.inputs)
    steps = policy.reference.replay(entries, trace.actions, lengths, trace.masks)
    return schema.actions.as_rows([schema.actions.from_row(step.action) for step in steps])


def _gaps(actions: Actions, ours: NDArray[Any], theirs: NDArray[Any]) -> Floats:
    """For each row, 1 if a choice differs, or else the largest gap as a share of a number's range.

    A number without bounds has the range that the two policies give it on these rows.
    """
    both = np.array([ours, theirs], dtype=np.float64).reshape(2, -1, actions.size)
    low, high = actions.bounds
    spans = np.where(np.isfinite(high - low), high - low, np.ptp(both, axis=(0, 1)))
    gaps = np.abs(both[0] - both[1]) / np.where(spans > 0, spans, 1)
    return np.asarray(np.where(actions.is_choice, gaps > 0, gaps).max(axis=1))


def _example(
    visitor: str, scenario: str, old: Trace, new: Trace, row: int, before: Any, after: Any
) -> Example:
    seeds, actions = new.per_step(new.episodes.seeds), new.schema.actions
    names = (feature.name for feature in new.schema.features)
    allowed = None
    if new.masks is not None:
        allowed = list(itertools.compress(actions.names, actions.allowed(new.masks[row])))
    return Example(
        visitor,
        int(seeds[row]),
        row - int(np.argmax(seeds == seeds[row])),
        dict(zip(names, new.inputs[row].tolist(), strict=True)),
        before,
        after,
        {name: float(values[row]) for name, values in (old.signals | new.signals).items()},
        allowed,
        scenario,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """`comparison` holds the later policy and then the earlier, so its differences are after minus
    before. It and `disagreement` are None if there was no environment to play.
    """

    names: tuple[str, str]
    before: TreePolicy
    after: TreePolicy
    claims: list[ClaimChange]
    disagreement: Disagreement | None = None
    comparison: Comparison | None = None

    @classmethod
    def of(cls, before: Evaluation, after: Evaluation, claims: list[ClaimChange]) -> "Diff":
        """For two policies that have played the same episodes."""
        assert before.policy is not None and after.policy is not None
        played = Disagreement.of(before, after), Comparison([after, before])
        return cls((before.name, after.name), before.policy, after.policy, claims, *played)

    @cached_property
    def rules(self) -> list[RuleChange] | None:
        """None if the graphs are too big to align."""
        return rule_changes(self.before, self.after)

    @property
    def exit_code(self) -> ExitCode:
        """Whether every claim that was proved still is."""
        still = {_is_proved(claim.after) for claim in self.claims if _is_proved(claim.before)}
        return ExitCode.of(False if False in still else None if None in still else True)

    @property
    def signals(self) -> list[dict[str, str | None]]:
        """Those that changed, with their expressions `before` and `after`."""
        old = {signal.name: signal.expression for signal in self.before.schema.signals}
        new = {signal.name: signal.expression for signal in self.after.schema.signals}
        changed = (name for name in old | new if old.get(name) != new.get(name))
        return [{"name": name, "before": old.get(name), "after": new.get(name)} for name in changed]

    def to_dict(self) -> dict[str, Any]:
        played = self.comparison.to_dict() if self.comparison else {}
        after, before = played.get("policies") or (
            {"name": self.names[1], **size_of(self.after)},
            {"name": self.names[0], **size_of(self.before)},
        )
        rules = [asdict(r) | {"numbers": list(map(asdict, r.numbers))} for r in self.rules or ()]
        return {
            "before": before,
            "after": after,
            "rules": None if self.rules is None else rules,
            "signals": self.signals,
            "disagreement": self.disagreement and self.disagreement.to_dict(),
            "differences": played.get("differences", []),
            "claims": [claim.to_dict() for claim in self.claims],
        }

    def sections(self) -> dict[str, list[Line]]:
        sections = {
            "Signals": list(self._signal_lines()),
            "Rules": list(self._rule_lines()),
            "Behaviour": list(self._behaviour_lines()),
            "Claims": list(self._claim_lines()),
        }
        return {title: lines for title, lines in sections.items() if lines}

    def __repr__(self) -> str:
        lines = ["From {} to {}".format(*self.names)]
        for title, section in self.sections().items():
            lines += ["", title]
            lines += [f"{mark:1} {'    ' * depth}{text}" for text, mark, depth in section]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        return render("diff.html", diff=self)

    def _signal_lines(self) -> Iterator[Line]:
        for name, *texts in map(dict.values, self.signals):
            yield from _changed(*(text and f"{name} = {text}" for text in texts))

    def _rule_lines(self) -> Iterator[Line]:
        old, new = self.before, self.after
        sizes = f"splits: {old.n_splits} -> {new.n_splits}, terms: {old.n_terms} -> {new.n_terms}"
        yield Line(sizes)
        if old.schema.masked != new.schema.masked:
            yield Line("It takes a mask.", "+" if new.schema.masked else "-")
        if self.rules is None:
            yield Line("They are too many to compare one by one.")
            return
        if not self.rules:
            yield Line("No rule changed.")
        for rule in self.rules[:MAX_LISTED_RULES]:
            yield from _changed(rule.before, rule.after)
            details = [rule.note and f"# {rule.note}", rule.where and f"where {rule.where}"]
            yield from (Line(str(text), depth=1) for text in (*details, *rule.numbers) if text)
        if (more := len(self.rules) - MAX_LISTED_RULES) > 0:
            yield Line(f"And {counted(more, 'more change')}: --json lists them all.")

    def _behaviour_lines(self) -> Iterator[Line]:
        if self.comparison is None or (found := self.disagreement) is None:
            yield Line("Nothing was played: neither policy records an environment. Pass --env.")
            return
        after, before = self.comparison
        episodes = counted(len(after.seeds), "episode")
        each = f", in each of {len(after.scenarios)} scenarios" * (len(after.scenarios) > 1)
        yield Line(f"Each played {episodes} of {after.env}, from seed {after.seeds[0]}{each}.")
        kind = "a paired difference" if self.comparison.is_paired else "an unpaired difference"
        for measure, values in after.measures.items():
            was, now = (Estimate.of(one).texts()[0] for one in (before.measures[measure], values))
            change = self.comparison.difference(1, measure).in_words(sign="+")
            yield Line(f"{measure}: {was} -> {now}, {kind} of {change}")
        by = f", by over {found.tolerance:.0%} of an action's range" if found.tolerance else ""
        count = round(found.share * found.states)
        yield Line(
            f"They disagree on {count:,} of the {found.states:,} states that they visited "
            f"({100 * found.share:.3g}%){by}."
        )
        if found.example is not None:
            yield from self._example_lines(found.example)

    def _example_lines(self, example: Example) -> Iterator[Line]:
        lead = "One is" if self.after.schema.actions.is_choice.all() else "The largest gap is"
        where = example.visited_by + f" with {example.scenario}" * bool(example.scenario)
        yield Line(f"{lead} at step {example.step} of seed {example.seed}, in {where}:")
        write = partial(format_number, digits=9)  # These tell any two float32 numbers apart.
        values = [f.given(example.observation[f.name], write) for f in self.after.schema.features]
        more = ["..."] * (len(values) > MAX_LISTED_FEATURES)
        yield Line(" ".join(values[:MAX_LISTED_FEATURES] + more), depth=1)
        if signals := [f"{n}={write(v)}" for n, v in example.signals.items()]:
            yield Line(f"signals: {' '.join(signals)}", depth=1)
        if example.allowed is not None:
            yield Line(f"allowed: {', '.join(example.allowed)}", depth=1)
        answers = ("was", self.before, example.before), ("now", self.after, example.after)
        for word, policy, action in answers:
            yield Line(f"{word} {policy.schema.actions.describe(action, '{:.4g}'.format)}", depth=1)

    def _claim_lines(self) -> Iterator[Line]:
        for claim in self.claims:
            mark = {"gained": "+", "lost": "-"}.get(claim.change, "")
            yield Line(f"{claim.change}: {claim.claim}", mark)
            for name, verdict in zip(self.names, (claim.before, claim.after), strict=True):
                if verdict is None:
                    yield Line(f"{name}: It has other names than the claim uses.", depth=1)
                elif not _is_proved(verdict):
                    yield Line(f"{name}: {verdict.answer}", depth=1)


def _changed(before: str | None, after: str | None) -> list[Line]:
    if before and after:
        return [Line(f"was {before}", "~"), Line(f"now {after}")]
    return [Line(after or before or "", "+" if after else "-")]
