"""The supervisor's side of the runner, the small program that holds a run in its target. See runner/."""
