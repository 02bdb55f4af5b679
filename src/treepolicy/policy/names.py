"""What the names of features and of actions share."""

from collections import Counter
from collections.abc import Iterable

from treepolicy.errors import InputError


def check_names(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if not name.strip():
            raise InputError(f"Every {what} needs a name, but one is empty.")
        if count > 1:
            raise InputError(f"The {what} name '{name}' is used {count} times.")


def with_unit(name: str, unit: str) -> str:
    return f"{name} [{unit}]" if unit else name
