"""Makes a finished run whose log is damaged in the middle."""

from runwatch.core.log.format import LogFiles

# Three times the largest event, so that the first and the last lines are in other events than the middle.
COMMAND = "seq 100000 130000"


def zero_the_middle(home, run_id):
    with LogFiles.of(home / "logs", run_id).data.open("r+b") as data:
        data.seek(100_000)
        data.write(bytes(10))


def assert_is_the_sound_part(text):
    """The start and the end are there, and nothing that the command did not print."""
    assert text.startswith("100000\n") and text.endswith("130000\n")
    assert "\0" not in text and "114286\n" not in text
