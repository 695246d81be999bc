"""Access control: who is asking, what they may do and see, and the audit entries made in their name."""

from runwatch.core.access.caller import Caller, record, record_if_possible, refusals_recorded

__all__ = ["Caller", "record", "record_if_possible", "refusals_recorded"]
