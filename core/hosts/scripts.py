"""Shell scripts that are passed as an argument."""

from importlib.resources import files


def script(package: str, name: str) -> str:
    """Without its comments, as it shows in `ps`."""
    lines = (line.strip() for line in files(package).joinpath(name).read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))
