"""One step of a policy as statements. Python, C and Structured Text differ only in their syntax."""

import math
import re
from abc import abstractmethod
from typing import Any, ClassVar

import jinja2
import numpy as np

from treepolicy.exporters.code.deployment import Deployment
from treepolicy.exporters.code.header_comment import header_comment
from treepolicy.exporters.code.self_test import SelfTest
from treepolicy.exporters.code.syntax import Branch, Columns, Namespace, Syntax
from treepolicy.language import Expression
from treepolicy.policy import Answer, Floats, Output, TreePolicy
from treepolicy.policy.faults import HealthyRange, Status, column_expression, may_fail
from treepolicy.policy.printing.layout import Arm, lay_out

# Compilers count each `else if` as a level. Python refuses 100 levels, and C99 promises 127.
MAX_LEVELS = 40


class CodeGenerator(Syntax):
    """A step checks the inputs, computes signals, follows the rules and deals with any fault. Only
    then does it write the action and the memory, so that a refused step changes neither.

    A language's constructor fills in the names of its interface. The variables `status`,
    `faulty_input` and `manual` have those names. Besides the operations of signals a language
    spells "finite", "within", "whole", "digit" and "narrow".
    """

    TEMPLATE: ClassVar[str]

    entries: list[str]  # Each number of the observation.
    settings: list[str]
    manual_action: list[str]  # The operator's value for each output.
    slots: list[str]  # Each number of the memory.
    allowed: list[str]  # For each choice, the condition that the mask allows it.
    choices: list[list[str]]  # For each output, the constants of its choices.
    results: list[str]  # For each output, the variable that the rules set.
    statuses: dict[Status, str]

    def __init__(self, deployment: Deployment, names: Namespace) -> None:
        super().__init__()
        self.deployment, self.names, self.is_single = deployment, names, deployment.is_single
        self.schema, self.outputs = deployment.schema, deployment.outputs
        self.program, self._checks = deployment.schema.program, deployment.checks
        self.lines: list[str] = []
        self._inputs: dict[int, str] = {}
        self._healthy: dict[int, str] = {}
        self._values: dict[int, str] = {}
        self._first_allowed, self._n_nodes = "", 0
        # Guards, the memory of healthy inputs and the operator all need the rest of a faulty step.
        remembers = deployment.fault_rules is not None and self.schema.has_memory
        self._goes_on = bool(deployment.guarded or remembers or deployment.manual)

    def declare(self, name: str, choice: Output | None = None) -> None:
        """A variable for a number, or for one of this output's choices."""

    def declared(self, name: str, is_condition: bool) -> str:
        """The left side of a variable's one assignment."""
        return name

    def define(self, hint: str, value: str, *, is_condition: bool = False) -> str:
        """A new variable with this value."""
        name = self.names.add(hint.lower(), "value")
        self.lines += self.assign(self.declared(name, is_condition), value)
        return name

    @abstractmethod
    def as_number(self, name: str, choice: Output) -> str: ...

    @abstractmethod
    def finish(self, *, acts: bool) -> list[str]:
        """Ends the step with `status`, and if it `acts` with the results as its action."""

    def render(self, recorded: Floats | None, *, in_order: bool = False, **values: Any) -> str:
        """With `recorded` inputs, the program has a self-test."""
        test = None if recorded is None else SelfTest(self.deployment, recorded, in_order=in_order)
        self._write_step()
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters["repr"] = repr
        return templates.get_template(self.TEMPLATE).render(
            values,
            zip=zip,
            code=self,
            test=test,
            deployment=self.deployment,
            schema=self.schema,
            header="\n".join(self.comment_lines(header_comment(self.deployment))),
            step=re.sub(r"\n{3,}", "\n\n", "\n".join(self.lines)).strip(),
        )

    def _write_step(self) -> None:
        self.check_inputs()
        for name, output in zip(self.results, self.outputs, strict=True):
            self.declare(name, output if output.choices else None)
        if self.schema.masked:
            self._find_first_allowed()
        if not self._goes_on and self._checks.statuses:
            self._add(Branch(self._has_failed(), self._fault_handling()))
        self.lines.append("")
        columns = self._read_columns()
        self.lines += ["", *self._rules(self.deployment.policy, columns), ""]
        self._check_results()
        self.lines.append("")
        self._remember()
        self.lines += self.finish(acts=True)

    def _add(self, *branches: Branch) -> None:
        self.lines += self.choose(*branches)

    # Faults

    def check_inputs(self) -> None:
        """Sets `status`, and says which input that is due to."""
        self.lines += self._set_status(Status.OK) + self.assign("faulty_input", "-1")
        tests = [t for t in self._checks.statuses if self.entries[t[0].entry] not in self.flags]
        if len(tests) > 1:
            self.lines += self.comment("From the last input to the first, which is the one named.")
        finiteness: list[str] = []
        for each, status in reversed(tests):
            marks = self._set_status(status) + self.assign("faulty_input", str(each.entry))
            lines = finiteness if status == Status.NOT_FINITE else self.lines
            lines += self.choose(Branch(self.negate(self._is_in(each)), marks))
        # What is within its bounds is finite, so that an ordinary step need not ask again.
        if finiteness and len(tests) == 2 * len({each.entry for each, _ in tests}):
            is_odd = self.compare("status", "!=", self.statuses[Status.OK])
            finiteness = self.choose(Branch(is_odd, finiteness))
        self.lines += [*finiteness, ""]

    def _is_in(self, wanted: HealthyRange) -> str:
        entry, (_, low, high, is_whole) = self.entries[wanted.entry], wanted
        if math.isfinite(low) and math.isfinite(high):
            op = "whole" if is_whole else "within"
            return self.call(op, [entry, self.literal(low), self.literal(high)])
        ends = ((">=", low), ("<=", high))
        sides = (self.compare(entry, way, self.literal(e)) for way, e in ends if math.isfinite(e))
        return self.join("and", [self.call("finite", [entry]), *sides])

    def _is_healthy(self, check: int) -> str:
        if check >= self._checks.n_entries:
            return self.call("finite", [self._values[check - self._checks.n_entries]])
        if check not in self._healthy:
            hint = f"{self.schema.undecoded.features[check].name} is healthy"
            test = self._is_in(self._checks.healthy[check])
            self._healthy[check] = self.define(hint, test, is_condition=True)
        return self._healthy[check]

    def _set_status(self, status: Status) -> list[str]:
        return self.assign("status", self.statuses[status])

    def _has_failed(self, is_so: bool = True) -> str:
        acting = [Status.OK, *{s for _, s in self._checks.statuses} & {Status.OUT_OF_BOUNDS}]
        connective, relation = ("and", "!=") if is_so else ("or", "==")
        tests = [self.compare("status", relation, self.statuses[status]) for status in acting]
        return self.join(connective, tests)

    def _check_results(self) -> None:
        computed = [check for check in self._checks.of_rules if check >= self._checks.n_entries]
        finite = [self._is_healthy(check) for check in sorted(computed)]
        finite += [
            self.call("finite", [self.results[o.index]]) for o in self.outputs if not o.choices
        ]
        overflows = self.join("or", map(self.negate, finite))
        if not self._goes_on:
            refusal = self._set_status(Status.OVERFLOW) + self._fault_handling()
            self.lines += self.choose(Branch(overflows, refusal)) if overflows else []
            return
        if overflows:
            is_first = self.join("and", map(self.grouped, [self._has_failed(False), overflows]))
            self._add(Branch(is_first, self._set_status(Status.OVERFLOW)))
        manual = [Branch("manual", self._operator_acts())] if self.deployment.manual else []
        self._add(*manual, Branch(self._has_failed(), self._fault_handling()))

    def _fault_handling(self) -> list[str]:
        if (rules := self.deployment.fault_rules) is None:
            return self.finish(acts=False)
        lines = []
        if rules.applies is not None:
            is_unguarded = self.negate(self.condition(rules.applies))
            lines += self.choose(Branch(is_unguarded, self.finish(acts=False)))
        read = np.flatnonzero(rules.policy.read_columns).tolist()
        lines += self._rules(rules.policy, {c: self.number(rules.columns[c]) for c in read})
        lines += self._set_status(Status.FALLBACK)
        return lines if self._goes_on else lines + self.finish(acts=True)

    def _operator_acts(self) -> list[str]:
        def refusal(status: Status) -> list[str]:
            blameless = self.assign("faulty_input", "-1")
            return self._set_status(status) + blameless + self.finish(acts=False)

        lines = []
        for output, given in zip(self.outputs, self.manual_action, strict=True):
            result = self.results[output.index]
            if choices := self.choices[output.index]:
                arms = [
                    Branch(self.compare(given, "==", c), self.assign(result, c)) for c in choices
                ]
                lines += self.choose(*arms, Branch(None, refusal(Status.BAD_CATEGORY)))
            else:
                is_lost = self.negate(self.call("finite", [given]))
                lines += self.choose(Branch(is_lost, refusal(Status.NOT_FINITE)))
                lines += self.assign(result, given) + self._fit(output, result, is_limited=True)
        return lines + self._set_status(Status.MANUAL)

    def _remember(self) -> None:
        """All updates are computed before any is stored, since they read the memory."""
        stores = []
        for slot, tree in enumerate(self.deployment.updates):
            value, name = self.number(tree), self.program.updates[slot][0]
            if tree.operands or tree.op == "state":
                value = self.define(f"next {name}", value)
            needed = sorted(self._checks.of_slots[slot]) if self._goes_on else []
            conditions = list(map(self._is_healthy, needed))
            conditions += [self.call("finite", [value])] if may_fail(tree) else []
            store, is_sound = self.assign(self.slots[slot], value), self.join("and", conditions)
            stores += self.choose(Branch(is_sound, store)) if is_sound else store
        self.lines += stores

    def _find_first_allowed(self) -> None:
        is_empty = self.join("and", map(self.negate, self.allowed))
        self._add(Branch(is_empty, self._set_status(Status.EMPTY_MASK) + self.finish(acts=False)))
        self._first_allowed = name = self.names.add("first_allowed", "")
        self.declare(name, self.outputs[0])
        (_, last), *earlier = reversed(list(zip(self.allowed, self.choices[0], strict=True)))
        self.lines += self.assign(name, last)
        for is_allowed, choice in earlier:
            self._add(Branch(is_allowed, self.assign(name, choice)))

    # From the inputs to what the rules read

    def variable(self, kind: str, index: int) -> str:
        if kind == "input":
            return self._input(index)
        if kind in ("healthy", "manual"):
            return self._is_healthy(index) if kind == "healthy" else "manual"
        if kind == "action" and self.choices[index]:
            return self.as_number(self.results[index], self.outputs[index])
        if kind == "value":
            return self._values[index]
        return (self.slots if kind == "state" else self.results)[index]

    def read_entry(self, entry: int) -> str:
        """The variable by which the rules know it."""
        return self.entries[entry]

    def _input(self, source: int) -> str:
        if source not in self._inputs:
            name, entry = self.schema.features[source].name, self.schema.entry_of[source]
            if source in self.schema.digits:
                _, place, size, low = self.schema.digits[source]
                digit = self.call("digit", [self._checked(entry), str(place), str(size)])
                offset = f" {'+' if low > 0 else '-'} {self.literal(abs(low))}" if low else ""
                value = self.define(name, digit + offset)
            elif entry >= len(self.entries):
                value = self.define(f"{name} checked", self._setting(entry - len(self.entries)))
            elif self._goes_on and self.entries[entry] not in self.flags:
                value = self.define(f"{name} checked", self._checked(entry))
            else:
                value = self.read_entry(entry)
            self._inputs[source] = value
        return self._inputs[source]

    def _checked(self, entry: int) -> str:
        if not self._goes_on:
            return self.entries[entry]
        stand_in = self.literal(self._checks.healthy[entry].stand_in)
        return self.call("select", [self._is_healthy(entry), self.entries[entry], stand_in])

    def _setting(self, index: int) -> str:
        """Its clamp then holds it to its range."""
        given, default = self.settings[index], self.deployment.settings[index].value
        return self.call("select", [self.call("finite", [given]), given, self.literal(default)])

    def _read_columns(self) -> dict[int, str]:
        schema, columns = self.schema, {}
        for place in self.deployment.needed_values:
            name, tree = self.program.values[place]
            hint = name if place in self.program.signals else f"{name} part"
            self._values[place] = self.define(hint, self.number(tree))
        for index in np.flatnonzero(self.deployment.policy.read_columns).tolist():
            tree, name = column_expression(schema, index), schema.columns[index].name
            columns[index] = self.number(tree)
            if tree.operands:
                hint = f"{name} clamped" if tree.op == "clip" else name
                columns[index] = self.define(hint, columns[index])
        return columns

    # The rules

    def _rules(self, policy: TreePolicy, columns: Columns) -> list[str]:
        lines, outputs = [], iter(self.outputs)
        for part in policy.subpolicies:
            own = [next(outputs).index for _ in part.schema.actions.outputs]
            lines += self._decisions(part, columns, own)
            self._n_nodes += part.graph.n_nodes
        # An operation may need statements of its own, which belong after the decisions.
        before, self.lines = self.lines, lines
        for output in policy.schema.actions.outputs:
            name, total = self.results[output.index], Expression("action", index=output.index)
            if output.curve:
                low, high = map(self.deployment.number, (output.low, output.high))
                lines += self.assign(name, self.number(output.curve.between(total, low, high)))
            if not output.choices:
                lines += self._fit(output, name, is_limited=output.rule != "identity")
        self.lines = before
        return lines

    def _decisions(self, policy: TreePolicy, columns: Columns, outputs: list[int]) -> list[str]:
        """Of a policy with one graph, whose leaves set these `outputs`, laid out as its rules are.

        Each node is written once. One that is shared or too deep starts a block, which branches
        jump to. Parents come before their children, so every jump is forwards.
        """
        graph, actions, first = policy.graph, policy.schema.actions, self._n_nodes
        # Such a leaf is one line, no longer than a jump to it.
        is_one_line = actions.can_be_masked and not policy.schema.masked
        repeated = range(graph.n_splits, graph.n_nodes) if is_one_line else ()
        arms, starts = lay_out(graph, policy.notes, repeated=repeated, max_levels=MAX_LEVELS)

        def branch(arm: Arm) -> Branch:
            asked = (self.question(*graph.splits[s][:2], way, columns) for s, way in arm.questions)
            then = self.jump(first + arm.then) if arm.then in starts else body(arm.then)
            return Branch(self.join(arm.joiner, asked) or None, then, arm.note)

        def body(node: int) -> list[str]:
            if node < graph.n_splits:
                return self.choose(*map(branch, arms[node]))
            lines = self.comment(policy.notes.get(node, ""))
            answers = graph.answers(node - graph.n_splits, actions)
            for index, answer in zip(outputs, answers, strict=True):
                lines += self._answer(index, answer, columns)
            return lines

        blocks = {first + node: body(node) for node in sorted(starts)}
        return self.with_blocks(body(0), blocks) if blocks else body(0)

    def _answer(self, index: int, answer: Answer, columns: Columns) -> list[str]:
        result, (output, listed, terms, bias) = self.results[index], answer
        if not listed:
            # Adding 0.0 turns -0.0 into 0.0, which matters only where every bit must match.
            is_added = bias or not terms or self.is_single
            return self.assign(result, self.sum(terms, bias if is_added else None, columns))
        classes = list(map(output.head.names.index, listed))
        takes = [self.assign(result, self.choices[index][k]) for k in classes]
        if not self.schema.masked:
            return takes[0]
        branches = map(Branch, (self.allowed[k] for k in classes), takes)
        return self.choose(*branches, Branch(None, self.assign(result, self._first_allowed)))

    def _fit(self, output: Output, name: str, *, is_limited: bool) -> list[str]:
        """Makes a number one that the environment takes."""
        lines = self.limit(name, output.low, output.high) if is_limited else []
        if output.is_whole:
            return lines + self._round(name)
        is_narrower = self.deployment.dtype_of(output.index) != self.deployment.numbers
        return lines + self.assign(name, self.call("narrow", [name])) if is_narrower else lines

    def _round(self, name: str) -> list[str]:
        """Languages differ on halves, but all of them add as IEEE 754 does."""
        first_whole = 2.0 ** np.finfo(self.deployment.numbers).nmant
        arms = []
        for sign, (away, back), (beyond, within) in ((1, "+-", "><"), (-1, "-+", "<>")):
            sides = (beyond, self.literal(0)), (within, self.literal(sign * first_whole))
            has_fraction = self.join("and", [self.compare(name, *side) for side in sides])
            moves = (self.call(op, [name, self.literal(first_whole)]) for op in (away, back))
            arms.append(Branch(has_fraction, [ln for m in moves for ln in self.assign(name, m)]))
        note = "Rounds halves to even: a number this large has no fraction."
        return self.comment(note) + self.choose(*arms)

    def limit(self, name: str, low: float, high: float) -> list[str]:
        """NaN stays NaN, which a PLC's LIMIT does not promise."""
        branches = [
            Branch(self.compare(name, way, self.literal(end)), self.assign(name, self.literal(end)))
            for way, end in (("<", low), (">", high))
            if math.isfinite(end)
        ]
        return self.choose(*branches) if branches else []

    # Spelling

    def literal(self, value: float) -> str:
        """The fewest digits that give this number back."""
        return str(self.deployment.number(value) + 0)

    def choice_names(self, output: Output) -> list[str]:
        """Among several heads, a choice is called after its head too."""
        stem = f"{output.name} " if self.schema.actions.is_composite else ""
        return [(stem + name).upper() for name in output.choices]
