"""Rules and a gymnax environment compiled together, so that many steps take one call.

A schema's signals are compiled in. The rules are arrays, so their structure compiles nothing.
All is computed in JAX's precision, and so is what `act` gives only up to rounding.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from treepolicy.environments.gymnax_env import GymnaxVectorEnv
from treepolicy.language.arithmetic import ON_ARRAYS
from treepolicy.policy import Flags, Floats, Ints, Schema, TreePolicy
from treepolicy.policy.compiled import sparse_rows
from treepolicy.policy.faults import Checks, column_expressions
from treepolicy.policy.heads.base import Output
from treepolicy.policy.signals.program import Interpreter
from treepolicy.rollouts.episodes import Recorder
from treepolicy.verification.proofs.forms import constant_policy

_STEPS_A_CALL = 50
# Rows and their terms are padded to these times a power of 4, since each size is compiled.
_FEWEST_ROWS, _FEWEST_TERMS = 1_024, 16
_ON_JAX: dict[str, Any] = {
    **ON_ARRAYS,
    **{"/": jnp.divide, "sqrt": jnp.sqrt, "tanh": jnp.tanh, "select": jnp.where},
    **{"min": jnp.minimum, "max": jnp.maximum, "clip": jnp.clip},
    "atan2": lambda y, x: jnp.arctan2(jnp.where(y == 0, 0, y), jnp.where(x == 0, 0, x)),
}


class _Rules(NamedTuple):
    """A row for each split and for each output of each leaf, and for each output and copy the row
    to start from. A split's `children` are rows, and a leaf's are its own. Output `k` of a leaf
    lies `offsets[k, copy]` rows after its first. Padding terms read a column of zeros.
    `is_checked[k, copy]` says whether the rules depend on check `k` of `faults`.
    """

    columns: Any
    weights: Floats
    constants: Floats
    children: Ints
    roots: Ints
    offsets: Ints
    depth: int
    is_bounded: Any
    is_checked: Flags


def play(
    env: GymnaxVectorEnv,
    policies: Sequence[TreePolicy],
    recorder: Recorder,
    episodes: Ints,
    playing: Flags,
    limit: int,
) -> bool:
    """From the reset that `env` has just had, copy `i` plays `policies[i]` in `episodes[i]`.

    False, with nothing changed, if an input was faulty, so that the rules should not have acted.
    """
    schema, (observations, states, floats) = policies[0].schema, env.carry
    run, rules = _compiled(env.program, schema), _packed(policies, floats.dtype)
    memory = np.zeros((schema.program.n_state, env.num_envs), floats.dtype)
    carry = observations, states, jax.device_put(memory, floats.device)
    blocks, still, ends = [], playing, np.cumsum([len(schema.features), schema.actions.size])
    for done in range(0, limit, _STEPS_A_CALL):
        carry, rows = run(carry, floats, rules)
        # Each is indexed by step, number and copy.
        inputs, actions, rest = np.split(np.asarray(rows)[: limit - done], ends, axis=1)
        is_faulty, rewards, terminated, truncated, *measures = rest.swapaxes(0, 1)
        is_live = np.logical_and.accumulate(np.vstack([still, terminated + truncated == 0]))
        (step, copy), still = np.nonzero(is_live[:-1]), is_live[-1]
        if is_faulty[step, copy].any():
            return False
        given = zip(env.program.info_keys, measures, strict=True)
        info = {key: values[step, copy] for key, values in given if key in recorder.measures}
        kept = (inputs[step, :, copy], actions[step, :, copy]) if recorder.keeps_steps else ()
        blocks.append((episodes[copy], rewards[step, copy], info, kept))
        if not still.any():
            break
    playing[:], space = still, env.single_observation_space
    for of_step, rewards, info, kept in blocks:
        np.add.at(recorder.returns, of_step, rewards.astype(np.float64))
        np.add.at(recorder.lengths, of_step, 1)
        for key, values in info.items():
            recorder.measure(key, of_step, values.astype(np.float64))
        if kept:
            seen = kept[0].reshape(-1, *space.shape or ()).astype(space.dtype)
            recorder.keep(of_step, seen, schema.actions.from_rows(kept[1]), rewards)
    return True


def _packed(policies: Sequence[TreePolicy], dtype: Any) -> _Rules:
    weights, constants, children, first = [], [], [], 0
    starts: dict[int, list[tuple[int, int]]] = {}
    distinct = {id(policy): policy for policy in policies}
    for key, policy in distinct.items():
        starts[key] = []
        for graph in policy.graphs:
            biases, n_splits = graph.leaf_biases, graph.n_splits
            rows = first + np.arange(n_splits + biases.size)
            row_of_node = np.append(rows[:n_splits], rows[n_splits :: biases.shape[1]])
            weights += [graph.weights, graph.leaf_weights.reshape(biases.size, -1)]
            constants += [graph.thresholds, biases.ravel()]
            children += [row_of_node[graph.children], rows[n_splits:, None].repeat(2, 1)]
            starts[key] += [(first, offset) for offset in range(biases.shape[1])]
            first += len(rows)
    ends, read, factors = sparse_rows(weights)
    counts = np.diff(ends.astype(int))
    n_rows, n_terms = _padded(first, _FEWEST_ROWS), _padded(counts.max(), _FEWEST_TERMS)
    is_term = np.arange(n_terms) < np.pad(counts, (0, n_rows - first))[:, None]
    columns = np.full(is_term.shape, len(policies[0].schema.columns), np.int32)
    terms = np.zeros(is_term.shape, dtype)
    columns[is_term], terms[is_term] = read, factors
    roots, offsets = np.transpose([starts[id(policy)] for policy in policies])
    return _Rules(
        columns,
        terms,
        np.resize(np.concatenate(constants), n_rows),
        np.resize(np.concatenate(children), (n_rows, 2)),
        roots,
        offsets,
        max(policy.depth for policy in distinct.values()),
        np.array([policy.fallback is not None for policy in policies]),
        _checks_of(policies[0].schema) @ np.transpose([one.read_columns for one in policies]) > 0,
    )


@functools.lru_cache(16)
def _checks_of(schema: Schema) -> Floats:
    """1 where an input or a value, as a row, can spoil a column."""
    checks = Checks(constant_policy(schema))
    every = range(len(schema.features) + len(schema.program.values))
    columns = [np.isin(every, [*checks.of([tree])]) for tree in column_expressions(schema)]
    return np.array(columns, float).T


def _padded(count: int, least: int) -> int:
    return least if count <= least else _padded(count, 4 * least)


@functools.lru_cache(16)
def _compiled(env: Any, schema: Schema) -> Any:
    signals = Interpreter(schema.program, _ON_JAX)
    columns = signals.function(column_expressions(schema))
    least, most = np.transpose([feature.bounds for feature in schema.features])[:, :, None]

    def step(carry: Any, floats: Any, rules: _Rules) -> Any:
        observations, states, memory = carry
        n_copies = memory.shape[1]
        inputs = observations.reshape(n_copies, -1).T.astype(floats.dtype)
        places = signals.add_values([*inputs, *memory])
        x = _rows([*columns(places), 0], memory)
        sums = _leaf_outputs(rules, x)
        actions = _rows([_value(one, sums[one.index]) for one in schema.actions.outputs], memory)
        is_outside = rules.is_bounded & ((inputs < least) | (inputs > most)).any(0)
        is_lost = ~jnp.isfinite(_rows([*inputs, *places[signals.first_value :]], memory))
        is_faulty = is_outside | (rules.is_checked & is_lost).any(0) | ~jnp.isfinite(sums).all(0)

        updated = _rows(signals.next_state([*places, *actions]), memory)
        given = actions.T.reshape(n_copies, *env.action.shape)
        observations, states, numbers = env.step(states, given, floats)
        carry = observations, states, jnp.where(jnp.isfinite(updated), updated, memory)
        return carry, jnp.vstack([inputs, actions, is_faulty, numbers])

    @jax.jit
    def run(carry: Any, floats: Any, rules: _Rules) -> Any:
        return jax.lax.scan(lambda now, _: step(now, floats, rules), carry, length=_STEPS_A_CALL)

    return run


def _leaf_outputs(rules: _Rules, x: Any) -> Any:
    """They are not finite if any sum on the way was not."""

    def sums(rows: Any) -> Any:
        columns, weights = _take(rules.columns, rows), _take(rules.weights, rows)
        terms = weights * _take(x.ravel(), columns * x.shape[1] + np.arange(x.shape[1])[:, None])
        return functools.reduce(jnp.add, jnp.unstack(terms, axis=-1))

    def descend(_: int, reached: Any) -> Any:
        total = sums(rows := reached[0])
        sides = total > _take(rules.constants, rows)
        return _take(rules.children.ravel(), 2 * rows + sides), reached[1] & jnp.isfinite(total)

    start = rules.roots, jnp.ones(rules.roots.shape, bool)
    leaves, is_finite = jax.lax.fori_loop(0, rules.depth, descend, start)
    rows = leaves + rules.offsets
    return jnp.where(is_finite, sums(rows) + _take(rules.constants, rows), jnp.nan)


def _take(array: Any, places: Any) -> Any:
    return array.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _value(output: Output, total: Any) -> Any:
    """What the environment gets for a leaf's output."""
    if output.choices:
        return jnp.array([output.choices[name] for name in output.head.names])[total.astype(int)]
    if output.curve:
        half = (output.high - output.low) / 2
        (total,) = output.curve.function(_ON_JAX)([total, output.low, output.high, half])
    total = jnp.rint(total) if output.is_whole else total
    is_free = output.rule == "identity" and not output.is_whole
    return total if is_free else jnp.clip(total, output.low, output.high)


def _rows(values: Sequence[Any], like: Any) -> Any:
    """Some may be one number, and there may be none."""
    rows = [jnp.broadcast_to(jnp.asarray(value, like.dtype), like.shape[1:]) for value in values]
    return jnp.stack(rows) if rows else like
