import time


def until(condition, what="the condition", seconds=30):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + seconds
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        assert asked_at < deadline, f"gave up waiting for {what}"
        # A costly condition must leave the machine time for what it waits for.
        time.sleep(min(max(time.monotonic() - asked_at, 0.02), 0.25))
