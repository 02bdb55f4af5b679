"""Write each shipped agent's table of effects into its README, and draw its picture again.

    python benchmarks/agent_effects.py [AGENT ...]

The same episodes give the spreads in its policy.json, by which the picture orders its terms.
"""

import dataclasses
import re
import sys

import treepolicy as tp
from treepolicy.resources import shipped_agents

EPISODES = 30
# These have long episodes and many terms.
FEWER_EPISODES = {"BipedalWalker-v3": 4, "HalfCheetah-v5": 4, "Hopper-v5": 4, "Swimmer-v5": 4}
FEWER_EPISODES |= {"Ant-v5": 4, "Walker2d-v5": 4}
FEWER_EPISODES |= {name: 10 for name in shipped_agents() if name.startswith("TargetGym")}
MOST_ROWS = 20


def table(effects) -> str:
    """The terms whose loss is greatest, by node and then by effect."""
    kept = sorted(effects.terms, key=lambda term: -term.return_lost.mean)[:MOST_ROWS]
    rows = ["| Node | Term | Effect | Return lost | 95% interval |", "|--:|---|--:|--:|--:|"]
    for term in sorted(kept, key=lambda term: (term.node, -term.effect)):
        mean, interval = term.return_lost.texts()
        rows.append(f"| {term.node} | `{term.label}` | {term.effect:.3g} | {mean} | {interval} |")
    return "\n".join(rows)


def update(name: str) -> None:
    file, episodes = shipped_agents()[name], FEWER_EPISODES.get(name, EPISODES)
    policy = tp.load(name)
    env = policy.provenance.env
    spreads = tp.evaluate(
        policy, env, episodes=episodes, quiet=True
    ).policy.provenance.result.spreads
    result = dataclasses.replace(policy.provenance.result, spreads=spreads)
    policy.with_provenance(result=result).save(file)
    tp.export(file, file.with_name("policy.svg"))

    effects = tp.explain(policy, env=env, episodes=episodes, workers=1, quiet=True)
    print(name, effects, sep="\n", end="\n\n", flush=True)
    which, named = "each term", f" --env {env}" * (env != name)
    if len(effects.terms) > MOST_ROWS:
        which = f"the {MOST_ROWS} of {len(effects.terms)} terms that lose most"
    section = (
        f"## Effects\n\n[Effect and return lost](../../docs/explaining.md) of {which}, over "
        f"{episodes} episodes\nwith a mean return of {effects.returns.mean():.1f}: "
        f"`treepolicy explain {name}{named} --episodes {episodes}`.\n\n{table(effects)}\n\n"
    )
    readme = file.with_name("README.md")
    old = r"(## Effects\n.*?)?(?=## How it was made)"
    text = re.sub(old, lambda _: section, readme.read_text("utf-8"), count=1, flags=re.DOTALL)
    readme.write_text(text, "utf-8")


if __name__ == "__main__":
    for agent in sys.argv[1:] or shipped_agents():
        update(agent)
