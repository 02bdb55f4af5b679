"""Guards: rules around a learned policy that make claims hold, whatever it has learned.

Heads that no claim relates are guarded apart, so that a guard costs terms only in its own graph.
"""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError, PolicyError, TreePolicyError
from treepolicy.language.conditions import inequalities_of
from treepolicy.policy import Floats, Schema, TreePolicy
from treepolicy.verification.guards.head_groups import HeadGroups
from treepolicy.verification.guards.partition import Partition, listed
from treepolicy.verification.guards.zone_guards import ZoneGuards
from treepolicy.verification.proofs.claims import Claim, Vocabulary, with_claimed_signals
from treepolicy.verification.proofs.cleaning import clean
from treepolicy.verification.proofs.forms import in_smaller_form
from treepolicy.verification.proofs.proving import constant_policy, prove
from treepolicy.verification.proofs.verdicts import Verdict

_MOST_SCHEMAS_KEPT = 256


class Guards:
    """False if there is no claim. Each `x` is a row as an encoder of `guards.schema` gives it.

    That schema, like a guarded policy's, has the signals that the claims name, and lacks any clamp
    that would hide what a claim reads. A policy may have other clamps, other signals or another
    output rule than the schema that was given.
    """

    def __init__(self, groups: HeadGroups, guards: Iterable[ZoneGuards]) -> None:
        """`guards` has those of each group."""
        self._groups, self._guards, self._rates = groups, tuple(guards), groups.rates
        self.claims, self.schema = groups.claims, groups.schema
        self._adapted: dict[Schema, Guards] = {}
        self._by_layout = dict(zip((group.layout for group in groups), self._guards, strict=True))

    @classmethod
    def of(cls, claims: Sequence[Claim], schema: Schema) -> "Guards":
        """Refuses claims that leave no action for some observation within the bounds."""
        # Every candidate of a search that meets a faulty input asks for the same ones.
        details = (
            *((claim.rule, claim.schema) for claim in claims),
            *(f.dtype for f in schema.features),
            schema.step_seconds,
        )
        return cls._made(tuple(claims), schema, details)

    @classmethod
    @lru_cache(maxsize=32)
    def _made(cls, claims: tuple[Claim, ...], schema: Schema, details: Hashable) -> "Guards":
        """`details` has what the equality of claims and schemas leaves out."""
        groups = _grouped(claims, schema)
        partitions = [Partition(group.claims, group.schema) for group in groups]
        for partition in partitions:
            partition.refuse_conflicts(groups.schema)
        guards = cls(groups, (ZoneGuards(partition, {}) for partition in partitions))
        if groups.rates:
            guards._refuse_unreachable_bounds()
        return guards

    def __bool__(self) -> bool:
        return bool(self.claims)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Guards) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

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
        actions = self.schema.actions
        row = np.array(actions.as_rows(action), np.float64).ravel()
        self._rates.override(x, row)
        for group, guards in zip(self._groups, self._guards, strict=True):
            row[group.outputs] = guards.override(x, row[group.outputs], mask)
        return actions.from_row(row)

    def is_free(self, x: Floats) -> NDArray[np.bool_]:
        """For each row, whether the policy's own choice matters."""
        if not self._groups.cover_every_head or x.shape[1] < len(self.schema.columns):
            return np.ones(len(x), dtype=np.bool_)
        return np.asarray(np.any([guards.is_free(x) for guards in self._guards], axis=0))

    def variants(self) -> list["Guards"]:
        """The guards that differ in one zone with several actions: a constant, or the policy."""
        return [
            Guards(self._groups, [*self._guards[:index], other, *self._guards[index + 1 :]])
            for index, guards in enumerate(self._guards)
            for other in guards.variants()
            if not self._rates  # A constant would not follow a moving bound.
        ]

    def closest_to(self, policy: TreePolicy) -> "Guards":
        """With a constant in each zone where the policy has one, and its own choice elsewhere."""
        own, policy = self._meeting(policy)
        if own._rates:
            return own
        parts = own._groups.parts(policy)
        return Guards(own._groups, map(ZoneGuards.closest_to, own._guards, parts))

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
        lean = own._by_group(guarded, ZoneGuards.without_needless_guards)
        forms = (in_smaller_form(clean(lean)), lean, guarded)
        candidates = dict.fromkeys(map(self._without_unused_signals, forms))
        proved = []
        for candidate in candidates:
            if (verdict := self._unproved(candidate)) is None:
                proved.append(candidate)
                with contextlib.suppress(TreePolicyError):  # Its numbers may not fit float32.
                    if self._unproved(candidate, "float32") is None:
                        return candidate
        if not proved:
            raise PolicyError(f"A claim is not proved for the guarded policy:\n{verdict}")
        return proved[0]

    @property
    def _identity(self) -> Hashable:
        chosen = tuple(frozenset(guards.chosen.items()) for guards in self._guards)
        return self.claims, self.schema, chosen

    def _by_group(
        self, policy: TreePolicy, change: Callable[[ZoneGuards, TreePolicy], TreePolicy]
    ) -> TreePolicy:
        return self._groups.changed(policy, lambda index, part: change(self._guards[index], part))

    def _stripped(self, policy: TreePolicy) -> TreePolicy:
        return self._rates.strip(self._by_group(policy, ZoneGuards.strip))

    def _meeting(self, policy: TreePolicy) -> tuple["Guards", TreePolicy]:
        """These guards for the policy's schema, and the policy on theirs."""
        policy = self._rates.without_tanh(policy)
        if policy.schema is self.schema or policy.schema == self.schema:
            return self, policy
        own = self._for(policy.schema)
        if policy.schema.signals == own.schema.signals:
            return own, replace(policy, schema=own.schema)
        return own, policy.with_schema(own.schema)

    def _for(self, schema: Schema) -> "Guards":
        """A search makes many schemas, but few that differ in what a group's guards depend on."""
        if schema not in self._adapted:
            if len(self._adapted) >= _MOST_SCHEMAS_KEPT:
                self._adapted.clear()
            groups = _grouped(
                self.claims, replace(schema, masked=schema.masked or self.schema.masked)
            )
            for group, ours in zip(groups, self._guards, strict=True):
                if group.layout not in self._by_layout:
                    new = ZoneGuards(Partition(group.claims, group.schema), {})
                    self._by_layout[group.layout] = new.choosing_as(ours)
            self._adapted[schema] = Guards(groups, (self._by_layout[g.layout] for g in groups))
        return self._adapted[schema]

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
        claiming = policy.with_provenance(requirements=tuple(c.text for c in self.claims))
        return claiming.played.with_provenance(requirements=lines)

    def _unproved(self, policy: TreePolicy, numbers: str = "float64") -> Verdict | None:
        verdicts = (prove(policy, claim, numbers=numbers) for claim in self.claims)
        broken = ("counterexample", "undecided")
        return next((verdict for verdict in verdicts if verdict.status in broken), None)


def _grouped(claims: Sequence[Claim], schema: Schema) -> HeadGroups:
    """On the schema with the claims' signals, less any clamp that would hide what they read."""
    schema = with_claimed_signals(schema, claims)
    claims, vocabulary, hidden = [claim.on(schema) for claim in claims], Vocabulary(schema), set()
    for question in (question for claim in claims for question in inequalities_of(claim.rule)):
        for column, weight in question.terms:
            if column < vocabulary.first_signal:
                source = vocabulary.raw.columns[column].source
                clamp = schema.features[source].clamp or (-math.inf, math.inf)
                low, high = (weight * end > question.threshold for end in clamp)
                if schema.features[source].clamp and (len(question.terms) > 1 or low == high):
                    hidden.add(source)
    features = (replace(f, clamp=None) if i in hidden else f for i, f in enumerate(schema.features))
    return HeadGroups(claims, replace(schema, features=tuple(features)) if hidden else schema)
