"""`catalog`: what ships with treepolicy."""

import dataclasses
import textwrap
from dataclasses import dataclass
from typing import Any

from treepolicy.commands.load import load
from treepolicy.commands.show import describe_size
from treepolicy.printing import text_table
from treepolicy.resources import data_folder, shipped_agents, yaml_files
from treepolicy.rollouts.statistics import size_of


def catalog() -> "Catalog":
    """The shipped agents, the recipes, and the environments that have descriptions."""
    agents = {}
    for name, file in shipped_agents().items():
        policy = load(file)
        assert policy.provenance.result is not None
        agents[name] = {"mean_return": policy.provenance.result.mean_return, **size_of(policy)}
    folders = sorted(folder for folder in data_folder("configs").iterdir() if folder.is_dir())
    recipes = {folder.name: list(yaml_files(folder)) for folder in folders}
    return Catalog(agents, recipes, list(yaml_files(data_folder("envs"))))


@dataclass(frozen=True)
class Catalog:
    """`recipes` lists each policy's; `environments` are those whose features have names."""

    agents: dict[str, dict[str, Any]]
    recipes: dict[str, list[str]]
    environments: list[str]

    def __repr__(self) -> str:
        rows = [
            (f"  {name}", "return", f"{agent['mean_return']:.1f}", describe_size(agent))
            for name, agent in self.agents.items()
        ]
        agents = text_table(rows, left=(0, 3))
        recipes = [_wrapped(names, f"{policy}: ") for policy, names in self.recipes.items()]
        described = _wrapped(self.environments)
        return "\n".join(
            ["Agents", agents, "", "Recipes", *recipes, "", "Described environments", described]
        )

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def _wrapped(names: list[str], label: str = "") -> str:
    lines = textwrap.wrap(label + ", ".join(names), 96, break_on_hyphens=False)
    return "  " + ("\n    " if label else "\n  ").join(lines)
