"""Sorts the heads into groups that claims relate. Each is guarded as a policy of its own."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from treepolicy.policy import ActionPart, Actions, MultiActions, Schema, TreePolicy
from treepolicy.verification.guards.rate_guards import RateGuards
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.proofs.forms import by_head, from_heads, in_one_graph


class Group(NamedTuple):
    """`schema` has the signals as inputs and only these heads, and `claims` are read with it.

    `outputs` are the places of its heads in a row of the whole action.
    """

    heads: list[int]
    outputs: list[int]
    schema: Schema
    claims: list[Claim]

    @property
    def layout(self) -> Hashable:
        """All that its guards depend on."""
        schema, rules = self.schema, tuple(claim.rule for claim in self.claims)
        columns = tuple((c.source, c.feature.kind, c.feature.clamp) for c in schema.columns)
        return rules, columns, schema.actions, schema.masked


class HeadGroups:
    """A head that no claim names is in no group. Moving bounds are left to `rates`."""

    def __init__(self, claims: Sequence[Claim], schema: Schema) -> None:
        self.claims, self.schema = tuple(claims), schema
        self.rates = RateGuards(claims, schema)
        vocabulary, claims = Vocabulary(schema), self.rates.fixed_claims
        # A claim that names no action is judged with the first head.
        named = [vocabulary.heads_in(c.rule) or {0} for c in claims]
        related: list[set[int]] = []
        for heads in named:
            joined = heads.union(*(group for group in related if group & heads))
            related = [group for group in related if not group & heads] + [joined]
        self._groups = [
            _group(
                vocabulary, heads, [c for c, own in zip(claims, named, strict=True) if own & heads]
            )
            for heads in sorted(related, key=min)
        ]
        self.cover_every_head = sum(map(len, related)) == len(schema.actions.heads)
        self._is_one = self.cover_every_head and len(related) == 1

    def __iter__(self) -> Iterator[Group]:
        return iter(self._groups)

    def parts(self, policy: TreePolicy) -> list[TreePolicy]:
        """For each group, the policy of its heads."""
        if self._is_one:
            whole = in_one_graph(policy)
            return [TreePolicy(whole.graph, self._groups[0].schema, notes=whole.notes)]
        return self._parts(by_head(policy))

    def changed(
        self, policy: TreePolicy, change: Callable[[int, TreePolicy], TreePolicy]
    ) -> TreePolicy:
        """The policy with each group's part changed. `change` also gets the group's number."""
        if self._is_one:
            return from_heads([change(0, self.parts(policy)[0])], policy)
        heads = list(by_head(policy))
        for index, (group, part) in enumerate(zip(self._groups, self._parts(heads), strict=True)):
            for head, own in zip(group.heads, by_head(change(index, part)), strict=True):
                heads[head] = own
        return from_heads(heads, policy)

    def _parts(self, heads: Sequence[TreePolicy]) -> list[TreePolicy]:
        return [
            in_one_graph(TreePolicy.of_subpolicies([heads[h] for h in group.heads], group.schema))
            if len(group.heads) > 1
            else heads[group.heads[0]]
            for group in self._groups
        ]


def _group(vocabulary: Vocabulary, heads: set[int], claims: list[Claim]) -> Group:
    whole, order = vocabulary.schema.actions, sorted(heads)
    actions: Actions = whole
    if len(order) < len(whole.heads):
        own = tuple(whole.heads[head] for head in order)
        parts = tuple(ActionPart("discrete" if head.choices else "box") for head in own)
        actions = MultiActions(own, "tuple", parts) if len(own) > 1 else own[0]
    schema = replace(vocabulary.schema.signals_as_inputs, actions=actions)
    kept = [column for column, (head, _) in vocabulary.action_columns.items() if head in heads]
    moves = {column: place for place, column in enumerate(kept, vocabulary.first_action)}
    claims = [replace(c.with_columns(lambda c: moves.get(c, c)), schema=schema) for c in claims]
    outputs = [output for head in order for output in range(whole.size)[whole.slices[head]]]
    return Group(order, outputs, schema, claims)
