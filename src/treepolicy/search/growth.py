"""Proposes changes to a policy's structure, of the kinds that a person would try."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from treepolicy.policy import Actions, Floats, Graph, TreePolicy, constant_graph
from treepolicy.search.coefficients import (
    CoefScale,
    all_coefs,
    coefs_of,
    graph_scales,
    number_heads,
    reach,
    scales_of,
    with_all_coefs,
    with_coefs,
)
from treepolicy.search.episodes import States
from treepolicy.search.grafting import grafted, random_constant, split_on, with_graph_at
from treepolicy.search.signals import Candidates
from treepolicy.search.sizes import Sizes

_MOST_STATES, _PROBES = 1_500, 128
_FAMILIAR = 2.0  # A column that a learned or given policy reads is so much likelier to be tried.
_LEVELS = 0.55 ** np.arange(9)  # Of half an action's range.
_GAINS = np.outer([-1, 1], 3.0 ** np.arange(-2, 4)).ravel()  # Half ranges for a deviation.
_ALWAYS_RACED = 0.1  # A change to this share of the actions.
_FIRST_SHARE = 1e-4  # Of its sum's spread: a term that changes nothing until it is tuned.


class Growth:
    """The policy visits these `states`. Every size is drawn on a log scale, and relative to
    a spread or a range, so that no unit matters. Tuning's `step` says which sizes do.
    """

    def __init__(
        self, policy: TreePolicy, states: States, candidates: Candidates, sizes: Sizes, step: float
    ) -> None:
        schema, x, self._setbacks = policy.schema, states.x, states.setbacks
        self._policy, self._candidates, self._sizes = policy, candidates, sizes
        self._step, self._first, self._rng = step, states.first, sizes.episodes.rng
        # A policy that stays in one state for long has not seen more for that.
        features = x[:_MOST_STATES, : max(schema.n_feature_columns, 1)]
        self._x = x[np.unique(features, axis=0, return_index=True)[1]]
        self._kinds = np.array(candidates.kinds(schema))
        self._families = np.where(self._kinds == "error", "difference", self._kinds)
        available = [sizes.is_available(column, schema) for column in range(x.shape[1])]
        familiar = 0 if sizes.episodes.is_growing else _FAMILIAR * policy.read_columns
        self._chances = candidates.chances(schema) * available * (1 + familiar)
        self._scales: dict[Graph, list[CoefScale]] = {}
        self._actions: dict[Graph, Floats] = {}
        samples = [one for one in (x, self._setbacks) if one is not None and len(one)]
        self._probes = np.vstack([one[np.arange(_PROBES) % len(one)] for one in samples])

    def proposals(self, count: int, *, screened: bool = False) -> list[TreePolicy]:
        has_limits = bool(self._sizes.episodes.constraints.limits)
        moves: dict[Callable[[Graph, Actions, Floats], Graph | None], float] = {
            self._add_term: 0.3,
            self._add_split: 0.45 if self._policy.schema.actions.is_choice.any() else 0.2,
            self._swap_term: 0.15,
            self._nudge: 0.1,
            self._change_leaf: 0.04,
            self._keep_a_margin: 0.25 if has_limits else 0.1,
            self._hold_for_a_time: 0.1 if has_limits else 0.02,
        }
        found, heads = [], self._policy.heads
        for _ in range(8 * count):
            index = self._rng.integers(len(heads))
            move = list(moves)[self._draw(list(moves.values()))]
            actions, graph = heads[index]
            changed = move(graph, actions, self._x)
            if changed is not None and (not screened or self._stands_out(actions, graph, changed)):
                policy = with_graph_at(self._policy, int(index), changed)
                found += [policy] * self._sizes.has_an_allowed_shape(policy)
            if len(found) == count:
                break
        return found

    def _stands_out(self, actions: Actions, old: Graph, new: Graph) -> bool:
        """A change to few actions ties with its parent, and takes a better one's place in a race.
        So its chance is in proportion to the actions it changes, above all before a setback.
        """
        if old not in self._actions:
            self._actions[old] = actions.apply_rule(old.rows(self._probes))
        differs = (self._actions[old] != actions.apply_rule(new.rows(self._probes))).any(axis=1)
        return bool(differs.mean() > _ALWAYS_RACED * self._rng.random())

    def ratios(self) -> Iterator[TreePolicy]:
        """One number in proportion to one feature, at every scale, each from its lower bound."""
        columns = self._policy.schema.columns
        for equation, scale in enumerate(scales_of(self._policy, self._x)):
            for column in np.flatnonzero(self._open_chances(scale, self._x)):
                values, origin = self._x[:, column], columns[column].feature.bounds[0]
                if values.min() - origin > np.ptp(values):  # The bound is loose.
                    origin = 0.0
                if scale.number is None or values.min() < origin:
                    continue
                low = scale.number.bounds[0][0] if scale.number.is_bounded else 0.0
                for level in scale.size * _LEVELS:
                    coefs, weight = all_coefs(self._policy), level / (values.mean() - origin)
                    coefs[equation, column], coefs[equation, -1] = weight, low - weight * origin
                    yield with_all_coefs(self._policy, coefs)

    def gains(self) -> Iterator[TreePolicy]:
        """One number answers one tracking error, with either sign and at every scale."""
        names = self._policy.schema.column_names
        for equation, scale in enumerate(scales_of(self._policy, self._x)):
            is_error = (self._open_chances(scale, self._x) > 0) & (self._kinds == "error")
            for column, share in itertools.product(np.flatnonzero(is_error), _GAINS):
                coefs, values = all_coefs(self._policy), self._x[:, column]
                coefs[equation, column] = weight = share * scale.size / values.std()
                level = self._candidates.levels.get(names[column], 0.0)
                coefs[equation, -1] -= weight * np.clip(level, values.min(), values.max())
                yield with_all_coefs(self._policy, coefs)

    def switches(self) -> Iterator[TreePolicy]:
        """On-off control of one number by one column: where episodes begin, or at its median."""
        columns = np.flatnonzero(self._chances * np.isin(self._families, ("feature", "difference")))
        for index, (actions, graph) in enumerate(self._policy.heads):
            for column, rows in itertools.product(columns.tolist(), _either_side(actions, graph)):
                values = np.unique(self._x[:, column])
                cuts = (values[:-1] + values[1:]) / 2
                yes, no = (constant_graph(actions, graph.n_columns, row) for row in rows)
                for value in (self._first[column], np.median(values)) if len(cuts) else ():
                    cut = cuts[np.abs(cuts - value).argmin()]
                    yield with_graph_at(self._policy, index, split_on(column, 1, cut, yes, no))

    def without_signals(self) -> Iterator[TreePolicy]:
        """For each term of a signal, the feature that follows it best in its place."""
        n_features = self._policy.schema.n_feature_columns
        for equation, scale in enumerate(scales_of(self._policy, self._x)):
            seen = self._x[scale.rows] - (means := self._x[scale.rows].mean(axis=0))
            variances = np.where(self._chances > 0, seen.var(axis=0), 0)[:n_features]
            for old in scale.columns[scale.columns >= n_features] if variances.any() else ():
                covariances = seen[:, old] @ seen[:, :n_features] / len(seen)
                slopes = covariances / np.where(variances, variances, np.inf)
                new, coefs = np.argmax(slopes**2 * variances), all_coefs(self._policy)
                weight, coefs[equation, old] = coefs[equation, old], 0
                coefs[equation, new] += weight * slopes[new]
                coefs[equation, -1] += weight * (means[old] - slopes[new] * means[new])
                yield with_all_coefs(self._policy, coefs)

    def widened(self, count: int, kinds: tuple[str, ...] = ()) -> TreePolicy:
        """With `count` more terms, or all those of these `kinds`, for tuning to give a weight."""
        coefs, scales = all_coefs(self._policy), scales_of(self._policy, self._x)
        chances = np.array([self._open_chances(scale, self._x) for scale in scales])
        chances *= np.isin(self._kinds, kinds) if kinds else 1
        deviations = reach(self._x)
        for _ in range(count):
            if not chances.any():
                break
            equation, column = np.unravel_index(self._draw(chances.ravel()), chances.shape)
            coefs[equation, column] = _FIRST_SHARE * scales[equation].size / deviations[column]
            coefs[equation, -1] -= coefs[equation, column] * self._x[:, column].mean()
            chances[equation, column] = 0
            if scales[equation].is_split and self._sizes.settings.max_terms_per_split:
                chances[equation] = 0
        return with_all_coefs(self._policy, coefs)

    def _draw(self, chances: Floats | list[float]) -> int:
        totals = np.cumsum(chances)
        return int(np.searchsorted(totals, self._rng.random() * totals[-1], side="right"))

    def _log_uniform(self, low: float, high: float) -> float:
        """With either sign."""
        return float(self._rng.choice([-1, 1]) * low * (high / low) ** self._rng.random())

    def _equation(self, graph: Graph, actions: Actions, x: Floats) -> tuple[int, CoefScale] | None:
        """Any whose numbers may change, the more likely the more states it sees."""
        if graph not in self._scales:
            self._scales[graph] = list(graph_scales(graph, actions, self._policy.schema, x))
        scales = self._scales[graph]
        chances = [len(one.rows) ** 0.5 * (one.is_split or not one.is_fixed) for one in scales]
        return (place := self._draw(chances), scales[place]) if any(chances) else None

    def _open_chances(self, scale: CoefScale, x: Floats) -> Floats:
        longest = self._sizes.settings.max_terms_per_split or np.inf
        is_full = len(scale.columns) >= longest if scale.is_split else scale.is_fixed
        chances = self._chances * (np.ptp(x[scale.rows], axis=0) > 0) * (not is_full)
        chances[scale.columns] = 0
        return np.asarray(chances)

    def _add_term(self, graph: Graph, actions: Actions, x: Floats) -> Graph | None:
        """Centred on its mean, or from zero."""
        if not (found := self._equation(graph, actions, x)):
            return None
        place, scale = found
        if not (chances := self._open_chances(scale, x)).any():
            return None
        coefs, column = coefs_of(graph), self._draw(chances)
        coef, values, how = coefs[place], x[scale.rows, column], self._rng.random()
        share = self._log_uniform(0.03 if scale.is_split else 0.004, 3)
        if self._rng.random() < 0.6:
            share = self._log_uniform(min(self._step, 0.1), min(15 * self._step, 3))
        coef[column] = share * scale.size / values.std()
        if how < 0.6 or self._kinds[column] in ("feature", "smooth"):
            coef[-1] -= coef[column] * values.mean()
        return with_coefs(graph, coefs)

    def _relatives(self, old: int, seen: Floats) -> tuple[Floats, Floats]:
        """For each column: whether it is of a kind with `old` and takes like values; how it moves
        with it.
        """
        means, deviations = seen.mean(axis=0), reach(seen)
        distances = np.abs(means - means[old]) / (deviations + deviations[old])
        distances += np.abs(np.log(deviations / deviations[old]))
        is_alike = (distances < 2) & (self._families == self._families[old])
        standard = (seen - means) / deviations
        return is_alike, standard[:, old] @ standard / len(seen)

    def _swap_term(self, graph: Graph, actions: Actions, x: Floats) -> Graph | None:
        """For a column that takes like values, for its difference from that, or for one that moves
        with it.
        """
        if not (found := self._equation(graph, actions, x)) or not len(found[1].columns):
            return None
        place, scale = found
        coefs, old, seen = coefs_of(graph), self._rng.choice(scale.columns), x[scale.rows]
        is_alike, correlations = self._relatives(old, seen)
        likeness = 0.02 + np.maximum(is_alike, correlations**2)
        if not (chances := np.sqrt(self._open_chances(scale, x)) * likeness).any():
            return None
        new, coef = self._draw(chances), coefs[place]
        means, deviations = seen.mean(axis=0), reach(seen)
        weight, how = coef[old], self._rng.random()
        if is_alike[new] and how < 0.6:
            coef[[old, new]] = 0, weight
        elif is_alike[new]:
            coef[[new, -1]] += -weight, weight * means[new]
        else:
            sign = np.sign(correlations[new] + self._rng.normal(0, 0.1))
            coef[[old, new]] = 0, weight * sign * deviations[old] / deviations[new]
            coef[-1] += weight * means[old] - coef[new] * means[new]
        return with_coefs(graph, coefs)

    def _nudge(self, graph: Graph, actions: Actions, x: Floats) -> Graph | None:
        """One weight or the constant, which for a test is a margin."""
        if not (found := self._equation(graph, actions, x)) or found[1].is_fixed:
            return None
        place, scale = found
        coefs, term = coefs_of(graph), self._rng.integers(len(scale.columns) + 1)
        if term == len(scale.columns) or (scale.is_split and len(scale.columns) == 1):
            coefs[place, -1] += scale.size * self._log_uniform(0.01, 1.5)
        else:
            change = coefs[place, scale.columns[term]] * self._log_uniform(0.2, 2)
            coefs[place, scale.columns[term]] += change
            coefs[place, -1] -= change * scale.centre[term]
        return with_coefs(graph, coefs)

    def _constant(self, graph: Graph, actions: Actions) -> Graph:
        return constant_graph(actions, graph.n_columns, random_constant(actions, self._rng))

    def _change_leaf(self, graph: Graph, actions: Actions, x: Floats) -> Graph | None:
        leaf = int(self._rng.integers(graph.n_splits, graph.n_nodes))
        return grafted(graph, [leaf], self._constant(graph, actions)) if graph.n_splits else None

    def _threshold(self, values: Floats) -> float:
        """At zero, or between two of these values, more often near an end."""
        values = np.unique(values)
        below = int(self._rng.beta(0.7, 0.7) * (len(values) - 1.001))
        is_at_zero = values[0] < 0 < values[-1] and self._rng.random() < 0.3
        return 0.0 if is_at_zero else values[below : below + 2].mean()

    def _add_split(self, graph: Graph, actions: Actions, x: Floats) -> Graph | None:
        """Part of a node's states go to a constant, or to a changed copy of what they went to."""
        rng, at_nodes = self._rng, graph.rows_at_nodes(x)
        shares = [len(rows) ** 0.5 * (1 + 2 * (node == 0)) for node, rows in enumerate(at_nodes)]
        node = self._draw(shares)
        seen, old = x[at_nodes[node]], graph.replace(root=node)
        chances = self._chances * (np.ptp(seen, axis=0) > 0) * (1 + 2 * (self._kinds == "feature"))
        if not chances.any():
            return None
        column, sign = self._draw(chances), rng.choice([-1, 1])
        threshold = sign * self._threshold(seen[:, column])
        new, passing = self._constant(graph, actions), seen[sign * seen[:, column] > threshold]
        if not len(passing):  # The two values differed only by rounding.
            return None
        if rng.random() < (0.7 if old.n_terms else 0.3):
            move = (self._swap_term, self._add_term, self._nudge)[self._draw([3, 1, 1])]
            new = move(old, actions, passing) or new
        if np.array_equal(coefs_of(new), coefs_of(old)):
            return None
        return grafted(graph, [node], split_on(column, sign, threshold, yes=new, no=old))

    def _keep_a_margin(self, graph: Graph, actions: Actions, x: Floats) -> Graph | None:
        """A constant action some way short of where setbacks happen, in a column that sets them
        apart from the other states.
        """
        if self._setbacks is None or not len(self._setbacks):
            return None
        middle = np.median(self._setbacks, axis=0)
        ranks = (x < middle).mean(axis=0) - (x > middle).mean(axis=0)
        if not (chances := self._chances * ranks**6).any():
            return None
        sign = np.sign(ranks[column := self._draw(chances)])
        edge = sign * self._rng.choice(self._setbacks[:, column])
        margin = abs(self._log_uniform(0.03, 1)) * x[:, column].std()
        return split_on(column, sign, edge - margin, yes=self._constant(graph, actions), no=graph)

    def _hold_for_a_time(self, graph: Graph, actions: Actions, x: Floats) -> Graph | None:
        """A choice stays for a minimum time. Hysteresis is a term of the flag that this reads."""
        names = self._policy.schema.column_names
        dwell, flags = self._candidates.timers.get(actions.output_names[0], ("", {}))
        if actions.size > 1 or dwell not in names:
            return None
        held = int(self._rng.choice(list(flags)))
        steps = round(abs(self._log_uniform(2, 50)))
        same = constant_graph(actions, graph.n_columns, [held])
        stays = split_on(names.index(dwell), -1, 0.5 - steps, yes=same, no=graph)
        return split_on(names.index(flags[held]), 1, 0.5, yes=stays, no=graph)


def _either_side(actions: Actions, constant: Graph) -> Iterator[tuple[Floats, ...]]:
    """Pairs of actions that differ from a constant in one number: halfway to each of its bounds."""
    for place, number in enumerate(number_heads(actions)):
        if number is not None and number.is_bounded:
            rows = np.repeat(constant.leaf_biases, 2, axis=0)
            halfway = (number.apply_rule(rows[0, [place]]) + np.array(number.bounds)) / 2
            rows[:, place] = [number.before_rule(value)[0] for value in halfway]
            yield from itertools.permutations(rows)
