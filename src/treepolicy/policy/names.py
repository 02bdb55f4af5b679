"""What the names of features and of actions share."""

from collections.abc import Sequence

from treepolicy.errors import InputError


def check_names(names: Sequence[str], what: str) -> None:
    seen = set()
    for name in names:
        if not name.strip():
            raise InputError(f"Every {what} needs a name, but one is empty.")
        if name in seen:
            raise InputError(f"The {what} name '{name}' is used {names.count(name)} times.")
        seen.add(name)


def with_unit(name: str, unit: str) -> str:
    return f"{name} [{unit}]" if unit else name
