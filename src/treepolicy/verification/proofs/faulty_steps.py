"""Steps within the bounds on which the rules do not act, since a signal has no value."""

from collections.abc import Iterator
from dataclasses import replace

from treepolicy.language import format_expression
from treepolicy.language.conditions import Inequality, Joined
from treepolicy.language.expression import apply, number
from treepolicy.policy import Signal, TreePolicy
from treepolicy.policy.signals.scope import signal_scope, spelled
from treepolicy.verification.proofs.claims import Claim, Vocabulary


def at_each_fault(policy: TreePolicy, claim: Claim) -> Iterator[Claim]:
    """The claim where one root or quotient that the rules need has no value, on a schema that
    does not compute it. A claim that reads such a signal itself says nothing there.
    """
    schema, signals = policy.schema, policy.schema.signals
    for k in schema.signals_read(policy.read_columns):
        scope = signal_scope(schema.features, schema.actions)
        spelled(signals[:k], schema.expressions[:k], scope)
        for part in () if signals[k] in claim.signals else schema.expressions[k].walk():
            if part.op not in ("sqrt", "/") or part.reads_action or part.operands[-1].is_constant:
                continue
            fails = apply("<" if part.op == "sqrt" else "==", part.operands[-1], number(0))
            flag = Signal(f"<{signals[k].name} is faulty>", format_expression(fails, scope))
            moved = claim.on(schema.with_signals([*signals[:k], flag, *signals[k:]]))
            is_set = Inequality(((Vocabulary(moved.schema).first_signal + k, 1.0),), 0.5)
            moved = replace(moved, when=Joined("and", (is_set, moved.when)))
            yield moved.on(schema.with_signals(moved.signals))
