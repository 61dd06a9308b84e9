"""The stand-ins that replace paths and withheld settings in an export."""

import hmac
import re
from dataclasses import dataclass, field

STAND_IN = re.compile(r"<(path|withheld)-[0-9a-f]{8,12}>")


def holds_path(text: str) -> bool:
    """Whether the text may be or hold a path or a URL. A fraction, a date or a file's bare name is none."""
    return bool(re.search(r"[/\\]|^~\w", text)) and any(character.isalpha() for character in text)


@dataclass(frozen=True)
class StandIns:
    """Equal values get equal stand-ins, and different values different ones.

    A stand-in is an HMAC under a random `key` that stays in the store, so nobody can test a guess against it.
    """

    key: str = field(repr=False)

    def of(self, name: str, value: object, kind: str = "withheld") -> str:
        """For the `value` of the setting `name`. An imported run's stand-in is passed on as it is."""
        if isinstance(value, str) and STAND_IN.fullmatch(value):
            return value
        code = hmac.digest(self.key.encode(), repr((name, value)).encode(), "sha256")
        return f"<{kind}-{code.hex()[:12]}>"
