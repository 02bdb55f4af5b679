"""Executes Structured Text as blark parses it, with the standard's strict types."""

import functools
import operator

import numpy as np
import pytest

REALS = {"REAL": np.float32, "LREAL": np.float64}
TYPES = {**REALS, "INT": np.int16, "DINT": np.int32, "LINT": np.int64, "BOOL": np.bool_}


def _divide(a, b):
    assert b != 0, "A PLC stops at a division by zero."
    return a / b if isinstance(a, np.floating) else type(a)(int(a / b))


def _root(value):
    assert value >= 0, "A PLC stops at the root of a negative number."
    return np.sqrt(value)


OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": _divide, "MOD": np.fmod,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "=": operator.eq, "<>": operator.ne, "AND": operator.and_, "OR": operator.or_,
}  # fmt: skip
FUNCTIONS = {
    "ABS": abs,
    "MIN": min,
    "MAX": max,
    "LIMIT": lambda low, value, high: min(max(value, low), high),
    "SEL": lambda switch, if_false, if_true: if_true if _truth(switch) else if_false,
    "SQRT": _root,
    "EXP": np.exp,
    "ATAN": np.arctan,
}


class _Return(Exception):
    pass


@functools.lru_cache(maxsize=8)
def _parse(source):
    parsed = pytest.importorskip("blark.parse").parse_source_code(source)
    return {str(block.name).upper(): block for block in parsed.transform().items}


def _truth(value):
    assert isinstance(value, np.bool_), f"{value!r} is no BOOL."
    return value


def _as(kind, value):
    """Only a whole literal takes on the type that it needs."""
    assert type(value) is kind or (type(value) is int and issubclass(kind, np.integer))
    return kind(value)


def _elements(node):
    """blark's grammar is ambiguous here, and may nest a flat list."""
    if type(node).__name__ != "ArrayInitialization":
        return [node]
    return [leaf for item in node.elements for leaf in _elements(item.element)]


class FunctionBlock:
    """An instance. `inputs` and `outputs` list their names as they are declared."""

    def __init__(self, source, name="Policy"):
        self._source = source
        block = _parse(source)[name.upper()]
        self._body, self._values, self._read_only = block.body, {}, set()
        self.inputs, self.outputs = [], []
        for section in block.declarations:
            listed = {"InputDeclarations": self.inputs, "OutputDeclarations": self.outputs}
            for item in section.items:
                (name,) = (str(declared.variable.name) for declared in item.variables)
                assert name.upper() not in self._values, f"{name} is declared twice."
                self._values[name.upper()] = self._initial(item.init)
                listed.get(type(section).__name__, []).append(name)
                if section.attrs or name in self.inputs:
                    self._read_only.add(name.upper())

    def __call__(self, **inputs):
        for name, value in inputs.items():
            assert name in self.inputs
            self._values[name.upper()] = type(self[name])(value)
        try:
            with np.errstate(all="ignore"):
                self._run(self._body)
        except _Return:
            pass

    def __getitem__(self, name):
        return self._values[str(name).upper()]

    def _initial(self, init):
        if type(init).__name__ == "ArrayTypeInitialization":
            (span,), kind = init.spec.subranges, TYPES[str(init.spec.type)]
            places = range(self._value(span.start), self._value(span.stop) + 1)
            values = (_as(kind, self._value(item)) for item in _elements(init.value))
            return dict(zip(places, values, strict=True))
        if (name := str(init.spec.type)) not in TYPES:
            return FunctionBlock(self._source, name)
        return TYPES[name](0) if init.value is None else _as(TYPES[name], self._value(init.value))

    def _run(self, statements):
        for statement in statements.statements:
            getattr(self, f"_{type(statement).__name__}")(statement)

    def _set(self, variable, value):
        name = str(variable.name).upper()
        assert name not in self._read_only, f"{name} is an input or a constant."
        self._values[name] = _as(type(self._values[name]), value)

    def _AssignmentStatement(self, node):
        (variable,) = node.variables
        self._set(variable, self._value(node.expression))

    def _IfStatement(self, node):
        for arm in [node, *node.else_ifs]:
            if _truth(self._value(arm.if_expression)):
                return self._run(arm.statements)
        return node.else_clause and self._run(node.else_clause.statements)

    def _ForStatement(self, node):
        for count in range(self._value(node.from_), self._value(node.to) + 1):
            self._set(node.control, count)
            self._run(node.statements)

    def _ReturnStatement(self, node):
        raise _Return

    def _FunctionCallStatement(self, node):
        self[node.name.name](**{str(p.name.name): self._value(p.value) for p in node.parameters})

    def _value(self, node):
        return getattr(self, f"_{type(node).__name__}")(node)

    def _Real(self, node):
        assert "." in node.value, "The standard's real literals have a point."
        # As OpenPLC's compiler has it: every literal is read as a float32, and computed with as a
        # float64 unless it says its type.
        assert not float(node.value) or 1.17e-38 < abs(float(node.value)) < 3.41e38
        return REALS[str(node.type_name)](node.value)

    def _Integer(self, node):
        return int(node.value)

    def _Boolean(self, node):
        return np.bool_(str(node.value).upper() == "TRUE")

    def _SimpleVariable(self, node):
        return self[node.name]

    def _MultiElementVariable(self, node):
        whole, (element,) = self[node.name.name], node.elements
        if isinstance(whole, FunctionBlock):
            assert str(element.field.name) in whole.outputs
            return whole[element.field.name]
        return whole[int(self._value(element.subscripts[0]))]

    def _ParenthesizedExpression(self, node):
        return self._value(node.expr)

    def _UnaryOperation(self, node):
        value = self._value(node.expr)
        return ~_truth(value) if node.op == "NOT" else {"-": operator.neg}[node.op](value)

    def _BinaryOperation(self, node):
        left, right = self._value(node.left), self._value(node.right)  # No short circuit.
        return OPERATORS[node.op](left, _as(type(left), right))

    def _FunctionCall(self, node):
        name, arguments = str(node.name.name), [self._value(p.value) for p in node.parameters]
        if name in FUNCTIONS:
            assert len({type(value) for value in arguments[name == "SEL" :]}) == 1
            return FUNCTIONS[name](*arguments)
        source, target = (TYPES[kind] for kind in name.split("_TO_"))
        value = _as(source, *arguments)
        return target(round(float(value)) if issubclass(target, np.integer) else value)
