"""The life of a run, from the queue to its stored ending.

To follow one run from top to bottom, read these in order:

1. `supervisor/submission.py` checks the request and stores the run.
2. `manager.py` gives it a task, which waits for approval and for a free slot.
3. `driver.py` dispatches the command to a runner, and finds that again after each break.
4. `attachment.py` follows it over one link, and passes its output to `output.py`.
5. `endings.py` decides its final status, and `live.py` stores that.

Timeouts are enforced in the target by the runner: see `step_running` in `runner/run.c`. For a run that has no
runner (`direct.py`), the supervisor enforces them in `timeouts.py`.

`store/run_state.py` names the states that a run can be recovered from.
"""
