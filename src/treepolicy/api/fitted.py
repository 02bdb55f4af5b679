"""`Fitted`: what `fit` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treepolicy.api.show import describe_size, show_rules, size_of
from treepolicy.datasets.table import listed
from treepolicy.graph import TreePolicy


@dataclass(frozen=True, repr=False)
class Fitted:
    """`held_out` and `training` hold `rows`, and `accuracy` or else `rmse` and `r2`.

    `notes` say what was left out of the table, or changed.
    """

    policy: TreePolicy
    held_out: dict[str, float] | None
    training: dict[str, float]
    notes: tuple[str, ...]
    path: Path | None

    def __repr__(self) -> str:
        actions = self.policy.schema.actions
        kind = "classes" if actions.kind == "discrete" else "numbers"
        lines = [
            show_rules(self.policy),
            f"Target: the {kind} {listed(actions.names)}",
            f"Held out: {_describe(self.held_out) if self.held_out else 'no rows'}",
            f"Training: {_describe(self.training)}",
            f"Size: {describe_size(size_of(self.policy))}",
            *(f"Note: {note}" for note in self.notes),
        ]
        return "\n".join(lines + [f"Wrote {self.path}"] * (self.path is not None))

    def to_dict(self) -> dict[str, Any]:
        return {
            "held_out": self.held_out,
            "training": self.training,
            **size_of(self.policy),
            "notes": list(self.notes),
            "path": self.path and str(self.path),
        }


def _describe(scores: dict[str, float]) -> str:
    if "accuracy" in scores:
        text, baseline = "accuracy {accuracy:.1%}", "commonest class: {baseline_accuracy:.1%}"
    else:
        text = "RMSE {rmse:.4g}" + (", R² {r2:.3f}" if "r2" in scores else "")
        baseline = "mean: RMSE {baseline_rmse:.4g}"
    return f"{text} on {{rows:,}} rows (always the {baseline})".format(**scores)
