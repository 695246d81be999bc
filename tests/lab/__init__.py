"""Throwaway engines and SSH servers, for tests and benchmarks."""

from tests.lab.lab import Lab, LabUnavailable

__all__ = ["Lab", "LabUnavailable"]
