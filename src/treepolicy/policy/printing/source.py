"""The text with a policy's `param` and `const` names, of which its graph has only the values."""

import dataclasses
import hashlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treepolicy.policy.tree_policy import TreePolicy


def with_named_rules(policy: "TreePolicy", text: str) -> "TreePolicy":
    """`text` has its named numbers, its signals and its rules, and no other line of a header."""
    return policy.with_source(_fingerprint(policy) + text)


def named_rules(policy: "TreePolicy") -> str | None:
    """That text, unless the rules or a name in them has changed since."""
    if not policy.source or not policy.source.startswith(fingerprint := _fingerprint(policy)):
        return None
    return policy.source.removeprefix(fingerprint)


def _fingerprint(policy: "TreePolicy") -> str:
    """It covers names, which `rules_hash` does not, and neither a fallback nor an unread signal."""
    schema = policy.schema.keeping(policy.schema.signals_read(policy.read_columns))
    rules = dataclasses.replace(policy.with_schema(schema), fallback=None)
    outputs = [(output.name, output.choices) for output in schema.actions.outputs]
    meaning = (
        rules.rules_hash,
        [feature.name for feature in schema.sources],
        schema.column_names,
        outputs,
    )
    return f"# {hashlib.sha256(ascii(meaning).encode()).hexdigest()[:16]}\n"
