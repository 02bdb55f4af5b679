"""Guards: rules around a learned policy that make claims hold, whatever it has learned.

Heads that no claim relates are guarded apart, so that a guard costs terms only in its own graph.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import PolicyError, TreePolicyError
from treepolicy.policy import Floats, MultiActions, Schema, TreePolicy
from treepolicy.verification.proofs.claims import Claim, with_claimed_signals
from treepolicy.verification.proofs.cleaning import clean
from treepolicy.verification.proofs.forms import in_smaller_form
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.verdicts import Verdict
from treepolicy.verification.requirements.head_groups import HeadGroups
from treepolicy.verification.requirements.observation_tests import without_hiding_clamps
from treepolicy.verification.requirements.partition import Partition
from treepolicy.verification.requirements.zone_guards import ZoneGuards


class Guards:
    """False if there is no claim. Each `x` is a row as an encoder of `guards.schema` gives it.

    That schema, like a guarded policy's, has the signals that the claims name, and lacks any clamp
    that would hide what a claim reads. A policy may have other clamps, other signals or another
    output rule than the schema that was given.
    """

    def __init__(self, groups: HeadGroups, guards: Iterable[ZoneGuards]) -> None:
        """`guards` has those of each group."""
        self._groups, self._guards = groups, tuple(guards)
        self.claims, self.schema = groups.claims, groups.schema
        self._adapted: dict[Schema, Guards] = {}

    @classmethod
    def of(cls, claims: Sequence[Claim], schema: Schema) -> "Guards":
        """Refuses claims that leave no action for some observation within the bounds."""
        schema = with_claimed_signals(schema, claims)
        claims = [claim.on(schema) for claim in claims]
        groups = HeadGroups(claims, without_hiding_clamps(schema, claims))
        partitions = (Partition(group.claims, group.schema, groups.schema) for group in groups)
        return cls(groups, (ZoneGuards(partition, {}) for partition in partitions))

    def __bool__(self) -> bool:
        return bool(self.claims)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Guards) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def apply(self, policy: TreePolicy) -> TreePolicy:
        """The policy behind the guards, with each guard's claim in its notes."""
        return self._by_group(policy, ZoneGuards.apply)

    def override(self, x: Sequence[float], action: Any, mask: Any = None) -> Any:
        """What the guarded policy does where the policy alone takes this environment's action."""
        actions = self.schema.actions
        if not isinstance(actions, MultiActions):
            return self._guards[0].override(x, action, mask) if self else action
        row = actions.as_rows(action)[0].copy()
        for group, guards in zip(self._groups, self._guards, strict=True):
            own = row[group.outputs]
            is_choice = not group.schema.actions.is_regression
            row[group.outputs] = guards.override(x, int(own[0]) if is_choice else own)
        return actions.from_row(row)

    def is_free(self, x: Floats) -> NDArray[np.bool_]:
        """For each row, whether the policy's own choice matters."""
        if not self._groups.cover_every_head:
            return np.ones(len(x), dtype=np.bool_)
        return np.asarray(np.any([guards.is_free(x) for guards in self._guards], axis=0))

    def variants(self) -> list["Guards"]:
        """The guards that differ in one zone with several actions: a constant, or the policy."""
        return [
            Guards(self._groups, [*self._guards[:index], other, *self._guards[index + 1 :]])
            for index, guards in enumerate(self._guards)
            for other in guards.variants()
        ]

    def closest_to(self, policy: TreePolicy) -> "Guards":
        """With a constant in each zone where the policy has one, and its own choice elsewhere."""
        own = self._for(policy.schema)
        parts = own._groups.parts(own._on_schema(policy))
        return Guards(own._groups, map(ZoneGuards.closest_to, own._guards, parts))

    def strip(self, policy: TreePolicy) -> TreePolicy:
        """The policy without the rules that the guards make needless; guarded, it acts the same."""
        if not self:
            return policy
        whole = self._for(policy.schema)._on_schema(policy)
        return min(self._by_group(policy, ZoneGuards.strip), whole, key=lambda one: one.n_terms)

    def finish(self, policy: TreePolicy) -> TreePolicy:
        """The guarded policy as it is saved, with every claim proved.

        A guard goes only if no action changes and every claim stays proved without it, in float32
        too if it was so before.
        """
        if not self:
            return policy
        guarded = self._by_group(policy, lambda guards, part: guards.apply(guards.strip(part)))
        lean = self._by_group(guarded, ZoneGuards.without_needless_guards)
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
        if not self:
            return policy
        own = self._for(policy.schema)
        changes = [partial(change, guards) for guards in own._guards]
        return own._groups.changed(own._on_schema(policy), changes)

    def _on_schema(self, policy: TreePolicy) -> TreePolicy:
        if policy.schema is self.schema:
            return policy
        if policy.schema.signals == self.schema.signals:
            return replace(policy, schema=self.schema)
        return policy.with_schema(self.schema)

    def _for(self, schema: Schema) -> "Guards":
        """These guards for a policy with other clamps, other signals or another output rule."""
        if schema is self.schema or schema == self.schema:
            return self
        if schema not in self._adapted:
            new = Guards.of(
                self.claims, replace(schema, masked=schema.masked or self.schema.masked)
            )
            chosen = map(ZoneGuards.choosing_as, new._guards, self._guards)
            self._adapted[schema] = Guards(new._groups, chosen)
        return self._adapted[schema]

    def _without_unused_signals(self, policy: TreePolicy) -> TreePolicy:
        """Those that a claim names must stay, or it could not be read again."""
        lines = policy.provenance.requirements
        claiming = policy.with_provenance(requirements=tuple(c.text for c in self.claims))
        return claiming.without_unread_signals().with_provenance(requirements=lines)

    def _unproved(self, policy: TreePolicy, numbers: str = "float64") -> Verdict | None:
        verdicts = (prove(policy, claim, numbers=numbers) for claim in self.claims)
        return next((verdict for verdict in verdicts if not verdict.is_kept), None)
