"""The table of learners. A new one is a module from `Samples` to `Graph`, and a line here."""

import pkgutil
from collections.abc import Callable
from typing import NamedTuple

from treepolicy.documents import Document
from treepolicy.learners.settings import DTSemNetSettings, EMSettings, TnTSettings
from treepolicy.policy import Graph

# It takes `Samples`, and as keywords `max_splits`, `depth`, `seed`, `start` and `settings`.
Learn = Callable[..., Graph]


class Learner(NamedTuple):
    """As a student it takes its recipe from configs/`recipes`. A baseline has no `settings`."""

    function: str
    settings: type[Document] | None
    recipes: str

    @property
    def fit(self) -> Learn:
        """Imported on use, so that no learner waits for another's library."""
        learn: Learn = pkgutil.resolve_name(f"treepolicy.learners.{self.function}")
        return learn


LEARNERS = {
    "em": Learner("em.fitting:fit_em", EMSettings, recipes="em"),
    "tnt": Learner("tnt.fitting:fit_tnt", TnTSettings, recipes="tnt"),
    "dtsemnet": Learner("dtsemnet.supervised:fit_dtsemnet", DTSemNetSettings, recipes="em"),
    "viper": Learner("scikit:fit_cart", None, recipes="tnt"),
}
