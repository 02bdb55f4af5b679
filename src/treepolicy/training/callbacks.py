"""A user's `callback=`, sorted by the stages that call it."""

import inspect
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.search import Round


class Callbacks:
    """A function of one argument follows the rounds of distillation and of the search.

    SB3's callbacks, and its functions of `locals` and `globals`, follow reinforcement learning.
    """

    def __init__(self, callback: Any) -> None:
        given = callback if isinstance(callback, list | tuple) else [callback]
        given = [one for one in given if one is not None]
        self._of_learning = [one for one in given if _is_sb3s(one) or _takes(one, 2, least=True)]
        self._of_rounds = [one for one in given if _takes(one, 1)]
        for one in given:
            if one not in self._of_learning + self._of_rounds:
                raise InputError(
                    "callback takes functions of a round, and instances of SB3's BaseCallback, "
                    f"not {one!r:.60}."
                )

    @property
    def need_learning(self) -> bool:
        return any(one not in self._of_rounds for one in self._of_learning)

    def check(self, *, learns: bool) -> None:
        if self.need_learning and not learns:
            raise InputError(
                "SB3's callbacks run during reinforcement learning, and this run does none. As "
                "callback=, pass a function of one argument, which gets each round."
            )

    def on_round(self, round: Round) -> bool:
        """Whether to go on."""
        return not [one for one in self._of_rounds if _is_false(one(round))]

    def for_sb3(self) -> list[Any]:
        from stable_baselines3.common.callbacks import ConvertCallback

        def converted(function: Any) -> Any:
            return ConvertCallback(lambda *scopes: not _is_false(function(*scopes)))

        return [one if _is_sb3s(one) else converted(one) for one in self._of_learning]


def _is_false(answer: object) -> bool:
    """None goes on, and a comparison of returns gives NumPy's False."""
    return answer is False or answer is np.False_


def _is_sb3s(callback: Any) -> bool:
    """By its method, since the class would import torch."""
    return hasattr(callback, "on_step") and not isinstance(callback, type)


def _takes(function: Any, count: int, *, least: bool = False) -> bool:
    """With `least`, a function whose last argument has a default does not count."""
    try:
        signature = inspect.signature(function)
        signature.bind(*range(count))
    except (TypeError, ValueError):
        return False
    last = list(signature.parameters.values())[:count][-1]
    return not isinstance(function, type) and not (least and last.default is not last.empty)
