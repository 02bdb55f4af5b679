"""One step of a policy as statements. Python, C and Structured Text differ only in their syntax."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import jinja2
import numpy as np

from treepolicy.exporters.code.decisions import DecisionWriter
from treepolicy.exporters.code.deployment import Deployment, Output, Status
from treepolicy.exporters.code.header_comment import header_comment
from treepolicy.exporters.code.identifiers import Namespace
from treepolicy.exporters.code.syntax import Branch, Syntax
from treepolicy.policy import ContinuousActions
from treepolicy.policy.arrays import Terms
from treepolicy.policy.signals import Expression

_MAY_OVERFLOW = ("+", "-", "*", "/")


class CodeGenerator(Syntax):
    """A step checks the inputs, computes signals, follows the rules and checks the results. Only
    then does it write the action and the memory, so that a refused step changes neither.

    A language's constructor fills in the names of its interface. Besides the operations of signals
    it spells "finite", "within", "whole", "digit", "narrow" and "tanh".
    """

    TEMPLATE: ClassVar[str]

    entries: list[str]  # Each number of the observation.
    slots: list[str]  # Each number of the memory.
    allowed: list[str]  # For each choice, the condition that the mask allows it.
    choices: list[list[str]]  # For each output, the constants of its choices.
    results: list[str]  # For each output, the variable that the rules set.

    def __init__(self, deployment: Deployment, names: Namespace) -> None:
        self.deployment, self.names = deployment, names
        self.schema, self.outputs = deployment.schema, deployment.outputs
        self.program, self.is_single = deployment.schema.program, deployment.is_single
        self.lines: list[str] = []
        self.used: set[str] = set()  # Operations, so that only the helpers needed are written.
        self._inputs: dict[int, str] = {}
        self._columns: dict[int, str] = {}
        self._values: list[str] = []
        self._computed: list[str] = []  # Whatever may have overflowed.
        self._first_allowed = ""

    @abstractmethod
    def declare(self, name: str, choice: Output | None = None) -> None:
        """A variable for a number, or for one of this output's choices."""

    @abstractmethod
    def as_number(self, name: str, choice: Output) -> str: ...

    @abstractmethod
    def finish(self, status: Status, action: Sequence[str] | None) -> list[str]:
        """Ends the step. `action` has a value for each output, or is None if there is none."""

    def define(self, hint: str, value: str) -> str:
        name = self.names.add(hint.lower(), "value")
        self.declare(name)
        self.lines += self.assign(name, value)
        return name

    def jump(self, node: int) -> list[str]:
        return self.assign("node", str(node))

    def with_blocks(self, opening: list[str], blocks: dict[int, list[str]]) -> list[str]:
        """Without `goto`, a block runs if `node` holds its number."""
        self.used.add("jump")
        lines = [*self.jump(0), *opening]
        for node, body in blocks.items():
            lines += self.choose(Branch(self.compare("node", "==", str(node)), body))
        return lines

    def render(self, **values: Any) -> str:
        self._write_step()
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters["repr"], templates.globals["zip"] = repr, zip
        return templates.get_template(self.TEMPLATE).render(
            values,
            code=self,
            deployment=self.deployment,
            schema=self.schema,
            header="\n".join(self.comment_lines(header_comment(self.deployment))),
            step="\n".join(self.lines).strip(),
        )

    def _write_step(self) -> None:
        if self.schema.masked:
            self._find_first_allowed()
        self.check_inputs()
        self._new_paragraph()
        self._read_columns()
        self._new_paragraph()
        self._follow_rules()
        for name, output in zip(self.results, self.outputs, strict=True):
            if isinstance(output.head, ContinuousActions):
                self._apply_rule(name, output.head, output.place)
                self._computed.append(name)
        updates = [
            self._compute(f"next {name}", tree) if tree.operands else self.number(tree)
            for name, tree in self.program.updates
        ]
        self.require(map(self.is_finite, self._computed), Status.OVERFLOW)
        self._new_paragraph()
        for slot, update in zip(self.slots, updates, strict=True):
            self.lines += self.assign(slot, update)
        self.lines += self.finish(Status.OK, self.results)

    def _new_paragraph(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append("")

    # Checks

    def require(self, conditions: Iterable[str], status: Status) -> None:
        """Unless all of them hold, the step ends with this status, or with the fallback."""
        if not (fails := self.join("or", map(self.negate, conditions))):
            return
        if self.deployment.fallback is None:
            ending = self.finish(status, None)
        else:
            ending = self._fall_back(self.deployment.fallback)
        self.lines += self.choose(Branch(fails, ending))

    def is_finite(self, value: str) -> str:
        return self.call("finite", [value])

    def inputs_are_finite(self) -> list[str]:
        return [self.is_finite(entry) for entry in self.entries]

    def check_inputs(self) -> None:
        categories = self.schema.undecoded.categories
        if self.deployment.fallback is None:
            self.require(self.inputs_are_finite(), Status.NOT_FINITE)
            bounded = categories
        else:
            bounded = list(enumerate(self.schema.undecoded.features))
        self.require((self._is_within(i, *f.bounds) for i, f in bounded), Status.BAD_CATEGORY)
        # Apart, since only what is known to be small may be cast to a whole number.
        wholes = (self.call("whole", [self.entries[entry]]) for entry, _ in categories)
        self.require(wholes, Status.BAD_CATEGORY)

    def _is_within(self, entry: int, low: float, high: float) -> str:
        if math.isinf(low) and math.isinf(high):
            return self.is_finite(self.entries[entry])
        largest = float(np.finfo(self.deployment.numbers).max)
        ends = map(self.literal, (max(low, -largest), min(high, largest)))
        return self.call("within", [self.entries[entry], *ends])

    def _fall_back(self, fallback: Sequence[float]) -> list[str]:
        action = [self.constant(output, value) for output, value in enumerate(fallback)]
        if not self.schema.masked:
            return self.finish(Status.FALLBACK, action)
        wanted = self.choices[0].index(action[0])
        return self.choose(
            Branch(self.allowed[wanted], self.finish(Status.FALLBACK, action)),
            Branch(None, self.finish(Status.FALLBACK, [self._first_allowed])),
        )

    # Masks

    def _find_first_allowed(self) -> None:
        is_empty = self.join("and", map(self.negate, self.allowed))
        self.lines += self.choose(Branch(is_empty, self.finish(Status.EMPTY_MASK, None)))
        self._first_allowed = name = self.names.add("first_allowed", "")
        self.declare(name, self.outputs[0])
        (_, last), *earlier = reversed(list(zip(self.allowed, self.choices[0], strict=True)))
        self.lines += self.assign(name, last)
        for is_allowed, choice in earlier:
            self.lines += self.choose(Branch(is_allowed, self.assign(name, choice)))
        self._new_paragraph()

    def take_first_allowed(self, output: int, preferences: Sequence[int]) -> list[str]:
        result, choices = self.results[output], self.choices[output]
        if not self.schema.masked:
            return self.assign(result, choices[preferences[0]])
        branches = [Branch(self.allowed[k], self.assign(result, choices[k])) for k in preferences]
        return self.choose(*branches, Branch(None, self.assign(result, self._first_allowed)))

    # From the inputs to what the rules read

    def variable(self, kind: str, index: int) -> str:
        if kind == "input":
            return self._input(index)
        if kind == "action" and self.choices[index]:
            return self.as_number(self.results[index], self.outputs[index])
        return {"value": self._values, "state": self.slots, "action": self.results}[kind][index]

    def read_entry(self, entry: int) -> str:
        """The variable by which the rules know it."""
        return self.entries[entry]

    def _input(self, source: int) -> str:
        if source not in self._inputs:
            entry = self.schema.entry_of[source]
            if source in self.schema.digits:
                _, place, size, low = self.schema.digits[source]
                digit = self.call("digit", [self.entries[entry], str(place), str(size)])
                offset = f" {'+' if low > 0 else '-'} {self.literal(abs(low))}" if low else ""
                name = self.define(self.schema.features[source].name, digit + offset)
            else:
                name = self.read_entry(entry)
            self._inputs[source] = name
        return self._inputs[source]

    def _read_columns(self) -> None:
        schema = self.schema
        read = np.flatnonzero(self.deployment.policy.read_columns[: schema.n_feature_columns])
        for index in read.tolist():
            name, feature, source, equals = schema.columns[index]
            value = self._input(source)
            if equals is not None:
                is_equal = self.compare(value, "==", self.literal(equals))
                value = self.define(name, self.call("truth", [is_equal]))
            elif feature.clamp:
                clamped = self.call("clip", [value, *map(self.literal, feature.clamp)])
                value = self.define(f"{name} clamped", clamped)
            self._columns[index] = value
        for place, (name, tree) in enumerate(self.program.values):
            hint = name if place in self.program.signals else f"{name} part"
            self._values.append(self._compute(hint, tree))
        for index, place in enumerate(self.program.signals, schema.n_feature_columns):
            self._columns[index] = self._values[place]

    def _compute(self, hint: str, tree: Expression) -> str:
        name = self.define(hint, self.number(tree))
        if any(node.op in _MAY_OVERFLOW for node in tree.walk()):
            self._computed.append(name)
        return name

    # The rules

    def _follow_rules(self) -> None:
        for name, output, choices in zip(self.results, self.outputs, self.choices, strict=True):
            self.declare(name, output if choices else None)
        first_output = first_node = 0
        for part in self.deployment.policy.subpolicies:
            self.lines += DecisionWriter(self, part, first_output, first_node).lines()
            self._new_paragraph()
            first_output += part.schema.actions.size
            first_node += part.graph.n_nodes

    def sum(self, terms: Terms, bias: float | None = None) -> str:
        """In the order in which `act` adds."""
        parts = [(weight, self._term(column, abs(weight))) for column, weight in terms]
        if bias is not None:
            parts.append((bias, self.literal(abs(bias))))
        (lead, first), *rest = parts
        signed = [f"{'-' if value < 0 else '+'} {text}" for value, text in rest]
        return self.add_up([f"-{first}" if lead < 0 else first, *signed])

    def add_up(self, addends: list[str]) -> str:
        return " ".join(addends)

    def equation(self, terms: Terms, bias: float) -> str:
        # Adding 0.0 turns -0.0 into 0.0, which matters only where every bit must match.
        return self.sum(terms, bias if bias or not terms or self.is_single else None)

    def _term(self, column: int, weight: float) -> str:
        variable = self._columns[column]
        return variable if weight == 1 else self.call("*", [self.literal(weight), variable])

    def _apply_rule(self, name: str, head: ContinuousActions, index: int) -> None:
        low, high = (self.deployment.number(bound[index]) for bound in head.bounds)
        if head.rule == "tanh":
            scaled = self.call("*", [self.tanh_plus_one(name), self.literal((high - low) / 2)])
            self.lines += self.assign(name, self.call("+", [self.literal(low), scaled]))
        if head.rule != "identity":
            self.limit(name, low, high)
        if head.dtype == "float32" and not self.is_single:
            self.lines += self.assign(name, self.call("narrow", [name]))

    def tanh_plus_one(self, name: str) -> str:
        """As an operand of a product."""
        total = self.call("+", [self.call("tanh", [name]), self.literal(1)])
        return f"({total})" if self.is_infix("*") else total

    def limit(self, name: str, low: Any, high: Any) -> None:
        """NaN stays NaN, which a PLC's LIMIT does not promise."""
        ends = [(relation, end) for relation, end in (("<", low), (">", high)) if np.isfinite(end)]
        branches = [
            Branch(self.compare(name, relation, limit), self.assign(name, limit))
            for relation, limit in ((relation, self.literal(end)) for relation, end in ends)
        ]
        self.lines += self.choose(*branches) if branches else []

    # Spelling

    def call(self, op: str, operands: Sequence[str]) -> str:
        self.used.add(op)
        return super().call(op, operands)

    def literal(self, value: float) -> str:
        """The fewest digits that give this number back."""
        return str(self.deployment.number(value) + 0)

    def constant(self, output: int, value: float) -> str:
        """One of the environment's values for this output."""
        if not self.choices[output]:
            return self.literal(value)
        return self.choices[output][list(self.outputs[output].choices.values()).index(int(value))]

    def named_choices(self, output: Output) -> dict[str, int]:
        """Among several heads, a choice is called after its head too."""
        stem = f"{output.name} " if self.schema.actions.kind == "multi" else ""
        return {stem + name: value for name, value in output.choices.items()}
