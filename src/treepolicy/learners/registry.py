"""The table of learners. A new one is a module from `Samples` to `Graph`, and a line here."""

import pkgutil
from dataclasses import dataclass
from typing import Protocol

from treepolicy.documents import Document
from treepolicy.learners.dtsemnet.settings import DTSemNetSettings
from treepolicy.learners.em.settings import EMSettings
from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.settings import TnTSettings
from treepolicy.policy import Graph


class Learn(Protocol):
    """`Learner.fit` with its settings, depth and seed chosen."""

    def __call__(
        self, samples: Samples, *, max_splits: int | None, start: Graph | None
    ) -> Graph: ...


@dataclass(frozen=True)
class Learner:
    """`function` is imported on use, so that no learner waits for another's library.

    As a student it takes its recipe from configs/`recipes`. A baseline has no `settings`.
    """

    function: str
    settings: type[Document] | None
    recipes: str

    def fit(
        self,
        samples: Samples,
        settings: Document | None,
        *,
        max_splits: int | None,
        depth: int | None,
        seed: int,
        start: Graph | None = None,
    ) -> Graph:
        own = {} if self.settings is None else {"settings": settings, "start": start}
        learn = pkgutil.resolve_name(f"treepolicy.learners.{self.function}")
        graph: Graph = learn(samples, max_splits=max_splits, depth=depth, seed=seed, **own)
        return graph


LEARNERS = {
    "em": Learner("em:fit_em", EMSettings, recipes="em"),
    "tnt": Learner("tnt.fitting:fit_tnt", TnTSettings, recipes="tnt"),
    "dtsemnet": Learner("dtsemnet.supervised:fit_dtsemnet", DTSemNetSettings, recipes="em"),
    "viper": Learner("scikit:fit_cart", None, recipes="tnt"),
}
