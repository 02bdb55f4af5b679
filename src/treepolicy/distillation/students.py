"""The learners that distillation can drive. Each is imported when it is asked for."""

from dataclasses import dataclass
from typing import Any

from treepolicy.distillation.settings import DistillationSettings, Learner
from treepolicy.graph import Graph
from treepolicy.learners.samples import Samples


@dataclass(frozen=True)
class Student:
    learner: Learner
    max_splits: int | None = None
    depth: int | None = None

    def fit(
        self, samples: Samples, settings: DistillationSettings, *, seed: int, start: Graph | None
    ) -> Graph:
        shared: dict[str, Any] = {"max_splits": self.max_splits, "depth": self.depth, "seed": seed}
        match self.learner:
            case "em":
                from treepolicy.learners.em import fit_em

                return fit_em(samples, start=start, settings=settings.em, **shared)
            case "tnt":
                from treepolicy.learners.tnt import fit_tnt

                return fit_tnt(samples, start=start, settings=settings.tnt, **shared)
            case "dtsemnet":
                from treepolicy.learners.dtsemnet.supervised import fit_dtsemnet

                return fit_dtsemnet(samples, start=start, settings=settings.dtsemnet, **shared)
            case "viper":
                from treepolicy.learners.cart import fit_cart

                return fit_cart(samples, **shared)
