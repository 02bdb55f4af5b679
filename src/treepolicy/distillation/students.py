"""The learners that distillation can drive. Each is imported when it is asked for."""

from dataclasses import dataclass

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
        if self.learner == "viper":
            from treepolicy.learners.cart import fit_cart

            return fit_cart(samples, max_splits=self.max_splits, depth=self.depth, seed=seed)
        return self._fit_function()(
            samples,
            max_splits=self.max_splits,
            depth=self.depth,
            seed=seed,
            start=start,
            **({"settings": settings.em} if self.learner == "em" else {}),
        )

    def _fit_function(self):
        if self.learner == "em":
            from treepolicy.learners.em import fit_em

            return fit_em
        if self.learner == "tnt":
            from treepolicy.learners.tnt import fit_tnt

            return fit_tnt
        from treepolicy.learners.dtsemnet.supervised import fit_dtsemnet

        return fit_dtsemnet
