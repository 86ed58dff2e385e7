"""The runner reads the present time only here, so a test can set it by replacing `now`."""

import time


def now() -> int:
    """Return the microseconds since 1970, as `Times` has them."""
    return time.time_ns() // 1000
