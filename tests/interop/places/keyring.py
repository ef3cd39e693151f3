"""Credentials that a test issues and ends, shared by the mock that hands them out and the one that checks."""

import math
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

from botocore.credentials import Credentials

HOUR = 3600
SHORT_LIFE_SECONDS = 2


def _random() -> str:
    return uuid.uuid4().hex


@dataclass
class Keys:
    holder: str
    expires_at: int
    """In whole seconds, as STS and Azure state it."""
    token: str | None
    id: str = field(default_factory=_random)
    secret: str = field(default_factory=_random)
    is_expired: bool = False
    """Set by the test and not by the clock, so that a busy machine ends no key in mid-flight."""

    @property
    def credentials(self) -> Credentials:
        return Credentials(self.id, self.secret, self.token)

    @property
    def expiration(self) -> str:
        return datetime.fromtimestamp(self.expires_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    @property
    def expires_at_ms(self) -> str:
        return str(self.expires_at * 1000)

    def properties(self, prefix: str = "s3") -> dict[str, str]:
        values = {"access-key-id": self.id, "secret-access-key": self.secret, "session-token": self.token}
        return {f"{prefix}.{name}": value for name, value in values.items() if value}


class Keyring:
    def __init__(self) -> None:
        self.life_seconds = HOUR
        self.by_id: dict[str, Keys] = {}

    def lasting(self, holder: str) -> Keys:
        return self._add(Keys(holder, expires_at=2**32, token=None))

    def temporary(self, holder: str = "vended") -> Keys:
        return self._add(Keys(holder, math.ceil(time.time()) + self.life_seconds, token=_random()))

    def outlive(self) -> None:
        """Waits until the time of every temporary key so far is up, and then ends them."""
        assert self.life_seconds < HOUR
        issued = [keys for keys in self.by_id.copy().values() if keys.token]
        time.sleep(max(0, max(keys.expires_at for keys in issued) - time.time()))
        for keys in issued:
            keys.is_expired = True

    def _add(self, keys: Keys) -> Keys:
        self.by_id[keys.id] = keys
        return keys
