"""`show`: a policy's rules, size and provenance."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from treepolicy.commands.load import load
from treepolicy.commands.options import ShowRequest
from treepolicy.environments.settings import describe_settings
from treepolicy.phrasing import counted
from treepolicy.policy import TreePolicy
from treepolicy.policy.printing import NodeFormatter, format_rules
from treepolicy.rollouts.statistics import Estimate, mean_margin, size_of

_SHOWN_DIGITS = 5
_WIDE_INTERVAL = 0.15  # Its half-width over the mean.


@ShowRequest.command
def show(request: ShowRequest) -> "Summary":
    """The rules, size and provenance. Print the result, or leave it last in a notebook cell."""
    return Summary(load(**request.values()))


@dataclass(frozen=True)
class Summary:
    policy: TreePolicy

    def __repr__(self) -> str:
        data, origin = self.to_dict(), self.policy.provenance.redacted()
        arguments = " ".join(f"{key}:{value}" for key, value in (origin.env_kwargs or {}).items())
        wrapping = describe_settings(vars(origin) | {"env_kwargs": {}, "max_episode_steps": None})
        arguments = f"{arguments} {wrapping}".strip()
        facts = {
            "Return": describe_return(data) if origin.result else None,
            "Size": describe_size(data),
            "Environment": origin.env and f"{origin.env} {arguments}".rstrip(),
            "Requirements": "".join(f"\n    {line}" for line in origin.requirements) or None,
            "Method": origin.method,
            "Teacher": origin.teacher,
            "Seed": origin.seed,
            "Environment steps": origin.env_steps and f"{origin.env_steps:,}",
            "Made by": "\n         ".join(origin.commands) or None,
            "Versions": ", ".join(map(" ".join, origin.versions.items())) or None,
        }
        lines = (
            f"{name}: {fact}".replace(" \n", "\n")
            for name, fact in facts.items()
            if fact is not None
        )
        return "\n".join([show_rules(self.policy), *lines])

    def to_dict(self) -> dict[str, Any]:
        origin = dataclasses.asdict(self.policy.provenance.redacted())
        result = origin.pop("result") or {}
        del origin["rule_text"]
        kept = {k: result[k] for k in sorted(result.keys() - {"visits", "spreads", "rules_hash"})}
        rules = format_rules(self.policy, header=False)
        return {"rules": rules, **size_of(self.policy), **kept, "provenance": origin}


def show_rules(policy: TreePolicy) -> str:
    """The rules with long numbers cut short, and a note if any was."""
    rounded = format_rules(policy, header=False, digits=_SHOWN_DIGITS)
    notes = []
    for own in policy.subpolicies:
        formatter = NodeFormatter(own, _SHOWN_DIGITS, quoted=True)
        for split in range(own.n_splits):
            if moment := formatter.moment(split):
                notes.append(f"# {formatter.question(split)}: that is {moment}.\n")
    if rounded != format_rules(policy, header=False):
        notes.append(
            f"# Shown to {_SHOWN_DIGITS} digits; `export -o rules.txt` writes them exactly.\n"
        )
    return rounded + "".join(dict.fromkeys(notes))


def describe_size(size: Mapping[str, Any]) -> str:
    counts = ((size["n_splits"], "split"), (size["n_terms"], "term"))
    text = ", ".join(counted(count, noun) for count, noun in counts)
    path = size["mean_path_length"]
    return f"{text}, depth {size['depth']}" + ("" if path is None else f", mean path {path:.3g}")


def describe_return(result: Mapping[str, Any]) -> str:
    return "{mean_return:.5g} (std {std_return:.3g}) over {episodes} episodes".format_map(result)


def describe_test(result: Mapping[str, Any]) -> str:
    """The return with its interval, and advice if that is too wide to judge a policy by."""
    mean, std, episodes = (result[key] for key in ("mean_return", "std_return", "episodes"))
    text, half_width = f"Test return: {describe_return(result)}", mean_margin(std, episodes)
    if not half_width > 1e-9 * abs(mean):
        return text
    interval = Estimate(mean, mean - half_width, mean + half_width).texts()[1]
    text += f", 95% interval {interval}"
    if half_width > _WIDE_INTERVAL * abs(mean):
        text += f"\nThat is wide. --test-episodes {16 * episodes} would make it a quarter as wide."
    return text
