"""Extends `--cov` to the supervisors and the `runwatch` commands that the tests start.

Only those get the variables. Any other Python that a test starts, such as a credential plugin or another
account's, is left as its users would have it.
"""

VARIABLES = {}


def turn_on(checkout):
    VARIABLES.update(COVERAGE_PROCESS_START=str(checkout / "pyproject.toml"), RUNWATCH_CHECKOUT=str(checkout))
