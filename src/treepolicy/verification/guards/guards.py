"""`Guards`: all the guards of some claims, as learning and the search use them.

Heads that no claim relates are guarded apart, so that a guard costs terms only in its own graph.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError, PolicyError, TreePolicyError
from treepolicy.language.conditions import inequalities_of
from treepolicy.language.linear import Sum
from treepolicy.policy import Feature, Floats, Schema, TreePolicy
from treepolicy.policy.graph import Node, graph_of, split_node
from treepolicy.verification.guards.partition import Partition
from treepolicy.verification.guards.rate_guards import RateGuards
from treepolicy.verification.guards.zone_guards import ZoneGuards
from treepolicy.verification.proofs.claims import Claim, Vocabulary, listed, with_claimed_signals
from treepolicy.verification.proofs.cleaning import clean
from treepolicy.verification.proofs.forms import (
    by_groups,
    constant_policy,
    from_groups,
    from_heads,
    in_smaller_form,
)
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.verdicts import Verdict

_MOST_SCHEMAS_KEPT = 256


@dataclass(frozen=True)
class Guards:
    """False if there is no claim. Each `x` is a row as an encoder of `guards.schema` gives it.

    That schema, like a guarded policy's, has the signals that the claims name, and lacks any clamp
    that would hide what a claim reads. A policy may have other clamps, other signals or another
    output rule than the schema that was given.
    """

    claims: tuple[Claim, ...]
    schema: Schema
    _rates: RateGuards = field(compare=False)
    _zones: tuple[ZoneGuards, ...]  # For each group of heads.
    _by_schema: dict[Schema, "Guards"] = field(default_factory=dict, init=False, compare=False)
    _by_layout: dict[Hashable, ZoneGuards] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, claims: Sequence[Claim], schema: Schema) -> "Guards":
        """Refuses claims that leave no action for some observation within the bounds."""
        # Every candidate of a search that meets a faulty input asks for the same ones.
        rules = [(claim.rule, claim.schema) for claim in claims]
        details = (*rules, *(f.dtype for f in schema.features), schema.step_seconds)
        return cls._made(tuple(claims), schema, details)

    @classmethod
    @lru_cache(maxsize=32)
    def _made(cls, claims: tuple[Claim, ...], schema: Schema, details: Hashable) -> "Guards":
        """`details` has what the equality of claims and schemas leaves out."""
        claims, vocabulary, rates = _read_on(schema, claims)
        partitions = [Partition(vocabulary, *group) for group in _groups(rates, vocabulary)]
        for partition in partitions:
            partition.refuse_conflicts()
        guards = cls(claims, vocabulary.schema, rates, tuple(ZoneGuards(p, {}) for p in partitions))
        if rates:
            guards._refuse_unreachable_bounds()
        return guards

    def __bool__(self) -> bool:
        return bool(self.claims)

    def apply(self, policy: TreePolicy) -> TreePolicy:
        """The policy behind the guards, with each guard's claim in its notes."""
        if not self:
            return policy
        own, policy = self._meeting(policy)
        return own._by_group(own._rates.apply(policy), ZoneGuards.apply)

    def override(self, x: Sequence[float], action: Any, mask: Any = None) -> Any:
        """What the guarded policy does where the policy alone takes this environment's action."""
        if not self:
            return action
        schema, first = self.schema, self.schema.n_feature_columns
        if mask is None or not schema.masked:
            mask = [True] * len(schema.actions.names) if schema.masked else None
        return self._obedient.decide([*x[:first], *schema.actions.as_row(action), *x[first:]], mask)

    def is_free(self, x: Floats) -> NDArray[np.bool_]:
        """For each row, whether the policy's own choice matters."""
        is_covered = sum(map(len, self._heads)) == len(self.schema.actions.heads)
        if not is_covered or x.shape[1] < len(self.schema.columns):
            return np.ones(len(x), dtype=np.bool_)
        return np.asarray(np.any([guards.is_free(x) for guards in self._zones], axis=0))

    def variants(self) -> list["Guards"]:
        """The guards that differ in one zone with several actions: a constant, or the policy."""
        return [
            replace(self, _zones=(*self._zones[:index], other, *self._zones[index + 1 :]))
            for index, guards in enumerate(self._zones)
            for other in guards.variants()
            if not self._rates  # A constant would not follow a moving bound.
        ]

    def closest_to(self, policy: TreePolicy) -> "Guards":
        """With a constant in each zone where the policy has one, and its own choice elsewhere."""
        own, policy = self._meeting(policy)
        if own._rates:
            return own
        parts = by_groups(policy, own._heads)
        return replace(own, _zones=tuple(map(ZoneGuards.closest_to, own._zones, parts)))

    def strip(self, policy: TreePolicy) -> TreePolicy:
        """The policy without the rules that the guards make needless; guarded, it acts the same."""
        if not self:
            return policy
        own, whole = self._meeting(policy)
        return min(own._stripped(whole), whole, key=lambda one: one.n_terms)

    def finish(self, policy: TreePolicy) -> TreePolicy:
        """The guarded policy as it is saved, with every claim proved.

        A guard goes only if no action changes and every claim stays proved without it, in float32
        too if it was so before.
        """
        if not self:
            return policy
        own, policy = self._meeting(policy)
        guarded = own.apply(own._stripped(policy))
        lean = own._by_group(guarded, ZoneGuards.without_needless)
        forms = (in_smaller_form(clean(lean)), lean, guarded)
        proved = []
        for candidate in dict.fromkeys(map(self._without_unused_signals, forms)):
            if (verdict := self._unproved(candidate)) is None:
                proved.append(candidate)
                with contextlib.suppress(TreePolicyError):  # Its numbers may not fit float32.
                    if self._unproved(candidate, "float32") is None:
                        return candidate
        if not proved:
            raise PolicyError(f"A claim is not proved for the guarded policy:\n{verdict}")
        return proved[0]

    @property
    def _heads(self) -> list[list[int]]:
        return [guards.partition.heads for guards in self._zones]

    @cached_property
    def _obedient(self) -> TreePolicy:
        """Behind the guards, the policy that takes whatever action its last features hold."""
        outputs, first = self.schema.actions.outputs, self.schema.n_feature_columns
        wishes = (Feature(f"<wish {one.index}>", low=one.low, high=one.high) for one in outputs)
        schema = with_features(self.schema, list(wishes))
        heads = zip(schema.actions.heads, schema.actions.slices, strict=True)
        columns, flat = range(first, first + len(outputs)), schema.signals_as_inputs
        parts = [_obeying(columns[at], replace(flat, actions=head)) for head, at in heads]
        return self.apply(from_heads(parts, constant_policy(schema)))

    def _by_group(self, policy: TreePolicy, change: Callable[..., TreePolicy]) -> TreePolicy:
        parts = map(change, self._zones, by_groups(policy, self._heads))
        return from_groups(list(parts), self._heads, policy)

    def _stripped(self, policy: TreePolicy) -> TreePolicy:
        return self._rates.strip(self._by_group(policy, ZoneGuards.strip))

    def _meeting(self, policy: TreePolicy) -> tuple["Guards", TreePolicy]:
        """These guards for the policy's schema, and the policy on theirs."""
        policy = self._rates.without_curves(policy)
        if (schema := policy.schema) is self.schema or schema == self.schema:
            return self, policy
        if schema not in self._by_schema:
            if len(self._by_schema) >= _MOST_SCHEMAS_KEPT:
                self._by_schema.clear()
            self._by_schema[schema] = self._on(schema)
        own = self._by_schema[schema]
        if schema.signals == own.schema.signals:
            return own, replace(policy, schema=own.schema)
        return own, policy.with_schema(own.schema)

    def _on(self, schema: Schema) -> "Guards":
        """A search makes many schemas, but few that differ in what a group's guards depend on."""
        schema = replace(schema, masked=schema.masked or self.schema.masked)
        claims, vocabulary, rates = _read_on(schema, self.claims)
        schema, zones = vocabulary.schema, []
        columns = tuple((c.source, c.feature.kind, c.feature.clamp) for c in schema.columns)
        for ours, (heads, own) in zip(self._zones, _groups(rates, vocabulary), strict=True):
            layout = tuple(claim.rule for claim in own), columns, schema.actions, schema.masked
            if layout not in self._by_layout:
                self._by_layout[layout] = ours.on(Partition(vocabulary, heads, own))
            zones.append(self._by_layout[layout])
        return Guards(claims, schema, rates, tuple(zones))

    def _refuse_unreachable_bounds(self) -> None:
        """If some action keeps the claims, the guards find one from either end of its range."""
        schema = replace(self.schema, actions=self.schema.actions.with_rule("clip"))
        for side in (0, 1):
            ends = [0 if o.choices else (o.low, o.high)[side] for o in schema.actions.outputs]
            constant = constant_policy(schema, np.nan_to_num(ends, posinf=0, neginf=0).tolist())
            if (verdict := self._unproved(self.apply(constant))) is not None:
                example = verdict.counterexample
                place = f"at {example.given}" if example else "with a margin for rounding"
                raise InputError(
                    f"No guard can keep these claims together {place}.{listed(self.claims)}\n"
                    "Let the claim on the rate give way: add a 'when' that leaves out that case."
                )

    def _without_unused_signals(self, policy: TreePolicy) -> TreePolicy:
        """Those that a claim names must stay, or it could not be read again."""
        lines = policy.provenance.requirements
        return self._claiming(policy).played.with_provenance(requirements=lines)

    def _claiming(self, policy: TreePolicy) -> TreePolicy:
        return policy.with_provenance(requirements=tuple(claim.text for claim in self.claims))

    def _unproved(self, policy: TreePolicy, numbers: str = "float64") -> Verdict | None:
        verdicts = (prove(self._claiming(policy), claim, numbers=numbers) for claim in self.claims)
        broken = ("counterexample", "undecided")
        return next((verdict for verdict in verdicts if verdict.status in broken), None)


def with_features(schema: Schema, features: Sequence[Feature]) -> Schema:
    """With these after its own, and with leaves that hold the action itself."""
    heads = [h.with_rule("clip") if h.curve else h for h in schema.actions.heads]
    actions, features = schema.actions.with_heads(heads), (*schema.features, *features)
    return replace(schema, features=features, actions=actions, container="array", parts=())


def _obeying(columns: Sequence[int], schema: Schema) -> TreePolicy:
    """For one head: these columns hold its action. Under a mask the nearest choices come next."""
    values = list(schema.actions.heads[0].choices.values())

    def among(some: list[int]) -> Node:
        if half := len(some) // 2:
            no, yes = among(some[:half]), among(some[half:])
            return split_node(((columns[0], 1.0),), some[half] - 0.5, no, yes)
        own = values.index(some[0])
        order = sorted(range(len(values)), key=lambda k: abs(k - own)) if schema.masked else [own]
        return Node(classes=order)

    root = among(sorted(values)) if values else Node(sums=[Sum({c: 1.0}) for c in columns])
    return TreePolicy(graph_of(root, len(schema.columns))[0], schema)


def _read_on(
    schema: Schema, claims: Sequence[Claim]
) -> tuple[tuple[Claim, ...], Vocabulary, RateGuards]:
    """On the schema with the claims' signals, less any clamp that would hide what they read."""
    schema = with_claimed_signals(schema, claims)
    claims, vocabulary, hidden = tuple(c.on(schema) for c in claims), Vocabulary(schema), set()
    sources = {i: c.source for i, c in enumerate(vocabulary.raw.columns[: vocabulary.first_signal])}
    for question in (question for claim in claims for question in inequalities_of(claim.rule)):
        for column, weight in question.terms:
            if column in sources and (clamp := schema.features[sources[column]].clamp):
                low, high = (weight * end > question.threshold for end in clamp)
                if len(question.terms) > 1 or low == high:
                    hidden.add(sources[column])
    if hidden:
        features = enumerate(schema.features)
        unclamped = tuple(replace(f, clamp=None) if i in hidden else f for i, f in features)
        vocabulary = Vocabulary(replace(schema, features=unclamped))
    return claims, vocabulary, RateGuards(claims, vocabulary)


def _groups(rates: RateGuards, vocabulary: Vocabulary) -> Iterator[tuple[list[int], list[Claim]]]:
    """The heads that claims with fixed bounds relate, with those claims."""
    # A claim that names no action is judged with the first head.
    named = [(claim, vocabulary.heads_in(claim.rule) or {0}) for claim in rates.fixed_claims]
    groups: list[set[int]] = []
    for _, heads in named:
        joined = heads.union(*(group for group in groups if group & heads))
        groups = [group for group in groups if not group & heads] + [joined]
    for group in sorted(groups, key=min):
        yield sorted(group), [claim for claim, heads in named if heads & group]
