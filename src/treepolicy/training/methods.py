"""Which method a run uses, and which stages that gives it."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from treepolicy.documents import read_mapping
from treepolicy.environments.wrappers import UNWRAPPED
from treepolicy.errors import InputError
from treepolicy.learners.registry import LEARNERS
from treepolicy.phrasing import did_you_mean
from treepolicy.training.callbacks import Callbacks

if TYPE_CHECKING:
    from treepolicy.commands.options import TrainRequest

GROWN = ("auto", "grow")
METHODS = (*GROWN, *LEARNERS, "mlp")  # The last is a baseline: a stock network.
ESTIMATOR = "estimator"
WRAPPING = tuple(UNWRAPPED)
# The keys of a recipe that belong to no one learner.
GENERAL_KEYS = ("n_timesteps", "simplification", *WRAPPING)

_SEARCH = "+search"


@dataclass(frozen=True)
class Method:
    """`name` is one of `METHODS`, or `ESTIMATOR` for the user's own."""

    name: str
    searches: bool = False
    has_teacher: bool = False
    estimator: Any = None

    @classmethod
    def of(cls, policy: Any, *, searches: bool, has_teacher: bool) -> Self:
        if hasattr(policy, "fit") and not isinstance(policy, type):
            return cls(ESTIMATOR, searches, has_teacher, policy)
        if not isinstance(policy, str):
            raise InputError(
                f"policy takes a method's name, or an estimator such as DecisionTreeClassifier(), "
                f"not {policy!r:.60}."
            )
        if (name := policy.lower().removesuffix(_SEARCH)) not in METHODS:
            hint = did_you_mean(policy, METHODS) or f" Choose from {', '.join(METHODS)}."
            raise InputError(f"There is no policy '{policy}'.{hint}")
        return cls(name, searches and name != "mlp", has_teacher)

    @property
    def is_grown(self) -> bool:
        return self.name in GROWN

    @property
    def is_distilled(self) -> bool:
        return self.has_teacher or self.name not in (*GROWN, "dtsemnet", "mlp")

    @property
    def first_stage(self) -> Literal["teacher", "learning", "simplifying"]:
        if self.is_grown:
            return "simplifying"
        return "teacher" if self.is_distilled and not self.has_teacher else "learning"

    @property
    def learner(self) -> Any:
        """As `fit_policy` takes it."""
        return self.name if self.estimator is None else self.estimator

    @property
    def title(self) -> str:
        return self.name if self.estimator is None else type(self.estimator).__name__

    @property
    def label(self) -> str:
        """For comparisons: a learner's name alone means that no search followed it."""
        return " ".join(str(self.learner).split()) + _SEARCH * (self.searches and not self.is_grown)

    def describe(self, algo: str) -> str:
        """For a policy's provenance."""
        how = "distilled" if self.is_distilled else algo
        return self.name if self.is_grown else f"{self.title} ({how})"


def choose_method(request: "TrainRequest") -> Method:
    """A setting of one learner chooses it. Options that do not go together are refused."""
    has_teacher, callbacks = request.teacher is not None, Callbacks(request.callback)
    method = Method.of(request.policy, searches=request.simplify, has_teacher=has_teacher)
    keys = read_mapping(request.config) | request.overrides
    if request.find_signals is False:
        del keys["simplification.find_signals"]  # It asks for no search.
    sections = {str(key).partition(".")[0] for key in keys}
    needs_network = request.init is not None or callbacks.need_learning or request.device != "cpu"
    is_specific = needs_network or has_teacher or not sections <= set(GENERAL_KEYS)
    if method.name == "auto" and (is_specific or not request.simplify):
        method = dataclasses.replace(method, name="dtsemnet")
    is_search_named = str(request.policy).lower().endswith(_SEARCH)
    if method.name == "viper" and not (is_search_named or "simplification" in sections):
        method = dataclasses.replace(method, searches=False)  # A baseline, as it was published.

    needs_search = {
        "--max-terms": "simplification.max_terms" in request.overrides,
        "--find-signals": request.overrides.get("simplification.find_signals"),
        f"--policy {request.policy}": method.name == "grow" or is_search_named,
    }
    for flag in (flag for flag, is_asked in needs_search.items() if is_asked):
        if method.name == "mlp":
            raise InputError(f"{flag} is about rules, and the MLP baseline has none.")
        if not request.simplify:
            raise InputError(f"{flag} needs the search, which --no-simplify skips. Drop one.")
    _check_learning(request, method, is_sized=bool(sections & {"depth", "max_splits"}))
    return method


def _check_learning(request: "TrainRequest", method: Method, *, is_sized: bool) -> None:
    if method.has_teacher and method.name in ("grow", "mlp"):
        who = "The MLP baseline" if method.name == "mlp" else "--policy grow"
        raise InputError(f"{who} learns from rewards, and takes no --teacher.")
    if method.name == "mlp" and (request.depth or request.max_splits):
        raise InputError("--depth and --max-splits are about rules, and the MLP baseline has none.")
    if method.estimator is not None and is_sized:
        raise InputError(f"{method.title} has a size of its own. Leave out depth and max_splits.")
    if isinstance((request.hyperparams or {}).get("algo"), type):
        raise InputError("Pass an algorithm's class as algo=, and not among the hyperparams.")
    if request.init is None:
        if request.keep_terms:
            raise InputError("--keep-terms keeps those of the tree given to --init. Name one.")
    elif method.name != "dtsemnet" or method.has_teacher:
        raise InputError(
            "--init continues reinforcement learning: use --policy dtsemnet and no --teacher."
        )
    elif request.overrides.keys() & {"depth", "max_splits"}:
        raise InputError("--init keeps the given tree's shape. Leave out --depth and --max-splits.")
