"""Values as a person gives and reads them: a number, a category's name, or yes or no."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language import format_number
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Feature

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


def plain(value: Any) -> Any:
    """An action, whatever holds its parts, as JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): plain(part) for key, part in value.items()}
    return list(map(plain, value)) if isinstance(value, tuple) else np.asarray(value).tolist()


def written(features: Iterable[Feature], values: Iterable[float]) -> str:
    """As `explain --obs` takes them. A signal hides a feature of its name."""
    texts = {
        f.name: f.categories[int(v) - f.start] if f.categories else format_number(v)
        for f, v in zip(features, values, strict=True)
    }
    return " ".join(f"{name}={text}" for name, text in texts.items())
