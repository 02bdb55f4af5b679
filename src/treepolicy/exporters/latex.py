"""The rules as LaTeX equations, to `\\input` in a document that loads amsmath."""

import re
import textwrap
from collections.abc import Iterator

from treepolicy.exporters.captions import conditions_of_use, printable, size_phrase
from treepolicy.language import GAP, wrap
from treepolicy.policy import TreePolicy
from treepolicy.policy.leaves import Answer
from treepolicy.policy.printing.subgraphs import DEFAULT_DIGITS, Addend, Subgraph, signed, subgraphs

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


def to_latex(policy: TreePolicy, *, digits: int = DEFAULT_DIGITS) -> str:
    """Numbers have `digits` significant digits. Node N of the picture is $r_N$ where it is named,
    and its sum is $s_N$.
    """
    rows = []
    for signal in (one for one in policy.schema.signals if one.needs_defining):
        lines = map(_text, textwrap.wrap(signal.expression, _TEXT_LINE))
        rows += _equation(_comment(signal.note) + _text(signal.name), GAP.join(lines), width=0)
    rows += [row for part in subgraphs(policy, digits) for row in _rules(part)]
    notes = [f"\\par {_escaped(line)}" for line in conditions_of_use(policy)]
    for feature in policy.schema.features:
        if feature.clamp and not feature.excluded:
            low, high = (_number(f"{end:.{digits}g}") for end in feature.clamp)
            notes.append(f"\\par ${_text(feature.name)}$ is first clamped to $[{low}, {high}]$.")
    heading = f"% {size_phrase(policy)}, to {digits} significant digits. Needs amsmath."
    return "\n".join(
        [heading, r"\begin{align*}", " \\\\\n".join(rows), r"\end{align*}", *notes, ""]
    )


def _rules(part: Subgraph) -> Iterator[str]:
    """A chain of `no` edges is one list of cases. Any other node is named, and so written once."""
    graph, named = part.graph, {0}

    def name(node: int, letter: str = "r") -> str:
        return f"{letter}_{{{part.first_node + node}}}"

    def note(node: int) -> str:
        return _comment(part.policy.notes.get(node, ""))

    def value(node: int) -> str:
        """A short leaf of one output stands in its case."""
        answers = part.answers(node - graph.n_splits) if node >= graph.n_splits else []
        if len(answers) == 1 and len(text := _answer(part, node, *answers)) <= _SHORT:
            return note(node) + text.replace(GAP, " ")
        named.add(node)
        return name(node)

    # Parents come first, and name their children.
    for first in filter(named.__contains__, range(graph.n_splits)):
        node, cases, sums = first, list[str](), []
        while node == first or (node < graph.n_splits and graph.n_parents[node] == 1):
            (left, relation, right), (*_, no, yes) = part.question(node), graph.splits[node]
            if len(asked := _sum(left)) > _SHORT:
                sums += _equation(name(node, "s"), asked)
                asked = name(node, "s")
            question = f"{asked} {relation} {_sum(right)}".replace(GAP, " ").rstrip()
            word = "else if" if cases else "if"
            cases.append(f"  {note(node)}{value(yes)} & \\text{{{word} }} {question}")
            node = no
        cases.append(f"  {value(node)} & \\text{{otherwise}}")
        action, *others = part.policy.schema.actions.output_names
        heading = name(first) if first else _text("action" if others else action)
        yield "\n".join([f"{heading} &= \\begin{{cases}}", " \\\\\n".join(cases), r"\end{cases}"])
        yield from sums
    for node in sorted(named - set(range(graph.n_splits))):
        for place, answer in enumerate(part.answers(node - graph.n_splits)):
            heading = f"{name(node)}\\colon\\quad " if node and not place else ""
            side = note(node) * (not place) + heading + _text(answer.output.name)
            yield from _equation(side, _answer(part, node, answer))


def _answer(part: Subgraph, node: int, answer: Answer) -> str:
    """One output's value, with its output rule around the sum."""
    if answer.choices:
        return _text(", else ".join(answer.choices))
    if not answer.terms:
        return _number(part.constant(answer))
    output, value = answer.output, _sum(part.equation(node, answer))
    ends = output.low, output.high, (output.high + output.low) / 2, (output.high - output.low) / 2
    low, high, middle, half = (_number(f"{end:.7g}") for end in ends)
    if output.rule == "clip":
        value = rf"\operatorname{{clip}}\bigl({value}, {low}, {high}\bigr)"
    elif output.rule == "tanh":
        scale = f"{middle} + " * (middle != "0") + half * (half != "1")
        value = rf"{scale}\tanh\bigl({value}\bigr)"
    elif output.curve:
        value = rf"\operatorname{{{output.rule}}}\bigl({value}, {low}, {high}\bigr)"
    return rf"\operatorname{{round}}({value})" if output.is_whole else value


def _sum(addends: list[Addend]) -> str:
    pieces = (signed(_number(one.number), one.name and _text(one.name), r"\,") for one in addends)
    return GAP.join(pieces).removeprefix("+ ")


def _equation(name: str, value: str, width: int = _LINE) -> list[str]:
    first, *rest = wrap(value, width)
    return [f"{name} &= {first}", *(f"  &\\qquad {line}" for line in rest)]


def _number(written: str) -> str:
    return re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", written).replace("inf", r"\infty")


def _escaped(plain: str) -> str:
    return printable(plain).translate(str.maketrans(_ESCAPES))


def _comment(note: str) -> str:
    return "".join(f"% {printable(line)}\n  " for line in note.splitlines())


def _text(plain: str) -> str:
    return f"\\text{{{_escaped(plain)}}}"
