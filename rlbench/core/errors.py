"""Errors that end a run with one plain line and no traceback."""

import difflib
from collections.abc import Iterable

MOST_NAMES_LISTED = 30


class ConfigError(ValueError):
    """The user's input cannot work: says where, what was given and what would work. Exit code 2."""


class NotApplicable(ConfigError):
    """Choices that are each valid but do not go together. A sweep skips such a job."""


class RunError(RuntimeError):
    """A failure while running whose message says it all, such as an episode that never ends. Exit code 1."""


class GateFailed(RuntimeError):
    """A `require` gate did not pass. Exit code 3."""


def suggest(given: object, known: Iterable[object]) -> str:
    """End a message about an unknown name with the nearest known one, or else with the choices."""
    names = [str(name) for name in known]
    by_lowercase = {name.lower(): name for name in names}
    if nearest := difflib.get_close_matches(str(given).lower(), by_lowercase, n=1):
        return f"did you mean {by_lowercase[nearest[0]]}?"
    if not names:
        return "there is none to choose from"
    return "choose from " + ", ".join(names[:MOST_NAMES_LISTED]) + (", ..." if len(names) > MOST_NAMES_LISTED else "")
