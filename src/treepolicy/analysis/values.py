"""A feature's value as a person gives it: a number, a category's name, or yes or no."""

from typing import Any

from treepolicy.errors import InputError
from treepolicy.graph import Feature
from treepolicy.phrasing import did_you_mean

_FLAG_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def read_value(feature: Feature, given: Any) -> float:
    if isinstance(given, str):
        if given in feature.categories:
            return feature.start + feature.categories.index(given)
        if feature.kind == "flag" and given.lower() in _FLAG_WORDS:
            return _FLAG_WORDS[given.lower()]
        given = given.replace("−", "-")
    try:
        return float(given)
    except (TypeError, ValueError):
        kind = "one of its categories" if feature.categories else "a number"
        hint = did_you_mean(str(given), feature.categories)
        raise InputError(f"'{feature.name}' must be {kind}, not '{given}'.{hint}") from None
