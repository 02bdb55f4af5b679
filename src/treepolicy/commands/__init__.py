"""The public verbs: a module for each, with its result type. `options` has what they take."""

COMMANDS = {
    "train": "Learn a policy, simplify it, test it and print its rules",
    "evaluate": "Measure returns, or compare several policies on the same episodes",
    "show": "Print a policy's rules, size and provenance",
    "export": "Write a policy as a picture, text or code",
    "simplify": "Make a policy smaller, sparser and rounder",
    "tune": "Tune the numbers that a rules file names, and change nothing else",
    "explain": "Say why a policy works, or why it takes its action for one observation",
    "check": "Prove a claim about a policy, or find a counterexample",
    "stress": "Search the ranges, scenarios and seeds for the worst case of each limit",
    "replay": "Show an episode beside the graph, as a page or a film",
    "report": "Write the evidence for a policy on one page",
    "diff": "Say what changed from one policy to another",
    "fit": "Learn a policy from logged decisions",
    "sweep": "Train many runs and summarise them",
    "list": "List the shipped agents, recipes and described environments",
}
