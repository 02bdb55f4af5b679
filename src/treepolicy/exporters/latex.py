"""The rules as LaTeX equations, to `\\input` in a document that loads amsmath."""

import re
import textwrap
from collections.abc import Iterator

from treepolicy.exporters.captions import conditions_of_use, printable, size_phrase
from treepolicy.exporters.subgraphs import Subgraph, constant_of, subgraphs
from treepolicy.language import wrap
from treepolicy.policy import YES, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.heads.base import Output
from treepolicy.policy.printing import NodeFormatter

# In characters of markup: about a line of a one-column paper, and half of one.
_LINE, _SHORT = 90, 55
_TEXT_LINE = 50

_ESCAPES = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "-": "-{}",  # Or two would make a dash.
}


def to_latex(policy: TreePolicy, *, digits: int = 4) -> str:
    """Numbers have `digits` significant digits. Node N of the picture is $r_N$ where it is named,
    and its sum is $s_N$.
    """
    rows = [
        row
        for signal in policy.schema.signals
        for row in _equation(
            _text(signal.name), list(map(_text, textwrap.wrap(signal.expression, _TEXT_LINE)))
        )
    ]
    rows += [row for part in subgraphs(policy) for row in _Rules(part, digits).rows()]
    lines = [
        f"% {size_phrase(policy)}, to {digits} significant digits. Needs amsmath.",
        "\\begin{align*}",
        " \\\\\n".join(rows),
        "\\end{align*}",
    ]
    for feature in policy.schema.features:
        if feature.clamp and not feature.excluded:
            low, high = (_number(f"{end:.{digits}g}") for end in feature.clamp)
            lines.append(f"${_text(feature.name)}$ is first clamped to $[{low}, {high}]$.")
    lines += [f"\\par {_escaped(line)}" for line in conditions_of_use(policy)]
    return "\n".join(lines) + "\n"


class _Rules:
    """A chain of `no` edges is one list of cases. Any other node is named, and so written once."""

    def __init__(self, part: Subgraph, digits: int) -> None:
        self._part, self._graph = part, part.graph
        self._formatter = NodeFormatter(part.policy, digits)
        self._named = {0}

    def rows(self) -> Iterator[str]:
        for node in range(self._graph.n_nodes):  # Parents come first, and name their children.
            if node not in self._named:
                continue
            if node < self._graph.n_splits:
                yield from self._cases(node)
                continue
            for place, (name, pieces) in enumerate(self._leaf(node)):
                heading = f"{self._name(node)}\\colon\\quad " if node and not place else ""
                yield from _equation(heading + name, wrap(pieces, _LINE))

    def _cases(self, first: int) -> Iterator[str]:
        cases: list[str] = []
        sums, node = [], first
        while node < self._graph.n_splits and (node == first or self._graph.n_parents[node] == 1):
            pieces, comparison = self._question(node)
            if len(left := " ".join(pieces)) > _SHORT:
                left = self._name(node, "s")
                sums += _equation(left, wrap(pieces, _LINE))
            no, yes = self._graph.children[node, [1 - YES, YES]].tolist()
            word = "else if" if cases else "if"
            cases.append(f"  {self._value(yes)} & \\text{{{word} }} {left}{comparison}")
            node = no
        cases.append(f"  {self._value(node)} & \\text{{otherwise}}")
        names = self._part.policy.schema.actions.output_names
        name = self._name(first) if first else _text(names[0] if len(names) == 1 else "action")
        yield "\n".join([f"{name} &= \\begin{{cases}}", " \\\\\n".join(cases), "\\end{cases}"])
        yield from sums

    def _name(self, node: int, letter: str = "r") -> str:
        return f"{letter}_{{{self._part.first_node + node}}}"

    def _value(self, node: int) -> str:
        """A short leaf of one output stands in its case."""
        if node >= self._graph.n_splits:
            (_, pieces), *others = self._leaf(node)
            if not others and len(" ".join(pieces)) <= _SHORT:
                return " ".join(pieces)
        self._named.add(node)
        return self._name(node)

    def _question(self, split: int) -> tuple[list[str], str]:
        formatter, (terms, threshold, _, _) = self._formatter, self._graph.splits[split]
        if formatter.is_yes_or_no(split):
            return [_text(formatter.question(split))], ""
        sign, finer = formatter.sign(split), formatter.for_split(split)
        turned = tuple((column, sign * weight) for column, weight in terms)
        relation = ">" if sign > 0 else "<"
        pieces = self._sum(split, turned, 0, finer)
        return pieces, f" {relation} {_number(finer.number(sign * threshold))}"

    def _leaf(self, node: int) -> list[tuple[str, list[str]]]:
        """Each output's name, and the pieces of its value."""
        found = []
        for answer in self._part.answers(node - self._graph.n_splits):
            finer = self._formatter.for_sum(answer.terms, answer.bias)
            if answer.choices:
                pieces = [_text(", else ".join(answer.choices))]
            elif not answer.terms:
                pieces = [_number(finer.number(constant_of(answer)))]
            else:
                pieces = self._sum(node, answer.terms, answer.bias, finer)
                before, after = _output_rule(answer.output)
                if answer.output.is_whole:
                    before, after = rf"\operatorname{{round}}({before}", f"{after})"
                pieces[0] = before + pieces[0]
                pieces[-1] += after
            found.append((_text(answer.output.name), pieces))
        return found

    def _sum(self, node: int, terms: Terms, bias: float, finer: NodeFormatter) -> list[str]:
        addends = []
        for column, weight in self._part.by_effect(node, terms):
            factor, name = _number(finer.number(abs(weight))), _text(finer.term(column, 1))
            addends.append((weight, name if factor == "1" else f"{factor}\\,{name}"))
        if bias:
            addends.append((bias, _number(finer.number(abs(bias)))))
        first, *rest = (f"{'-' if value < 0 else '+'} {text}" for value, text in addends)
        return [first.removeprefix("+ "), *rest]


def _output_rule(output: Output) -> tuple[str, str]:
    """What stands before a sum, and after it."""
    rule, low, high = output.rule, output.low, output.high

    def number(value: float) -> str:
        return _number(f"{value:.7g}")

    if rule == "clip":
        return r"\operatorname{clip}\bigl(", f", {number(low)}, {number(high)}\\bigr)"
    if rule == "tanh":
        middle, half = (high + low) / 2, (high - low) / 2
        shift, scale = f"{number(middle)} + " * bool(middle), number(half) * (half != 1)
        return f"{shift}{scale}\\tanh\\bigl(", r"\bigr)"
    return "", ""


def _equation(name: str, lines: list[str]) -> list[str]:
    return [f"{name} &= {lines[0]}", *(f"  &\\qquad {line}" for line in lines[1:])]


def _number(written: str) -> str:
    return re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", written).replace("inf", r"\infty")


def _escaped(plain: str) -> str:
    return printable(plain).translate(str.maketrans(_ESCAPES))


def _text(plain: str) -> str:
    return f"\\text{{{_escaped(plain)}}}"
