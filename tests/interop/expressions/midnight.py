"""For tests whose steps must agree on the current date."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

MARGIN_SECONDS = 60


def stay_clear_of_midnight(zone: str) -> None:
    """Waits for the next day if this one is about to end."""
    now = datetime.now(ZoneInfo(zone))
    left = 86400 - (now.hour * 3600 + now.minute * 60 + now.second)
    if left <= MARGIN_SECONDS:
        time.sleep(left + 1)
