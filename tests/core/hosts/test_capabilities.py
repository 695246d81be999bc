import re
from pathlib import Path

from runwatch.core.model.hosts import Capability, Endpoint
from tests.programs import require_isolation

DOCS = Path(__file__).parents[3] / "docs"
COLUMNS = {"`local`": "local", "Docker, Podman": "unix:///engine.sock", "Kubernetes": "k8s://any/default"}


def test_the_documented_table_is_that_of_the_flags(registry):
    require_isolation()
    table = re.search(
        r"^\| capability \|.*?\n\n", (DOCS / "compatibility.md").read_text(), re.DOTALL | re.MULTILINE
    )
    heading, _, *rows = (line.strip("| ").split(" | ") for line in table[0].strip().splitlines())
    assert heading[1:] == list(COLUMNS)
    assert sorted(row[0].split("`")[1] for row in rows) == sorted(Capability)
    for column, url in enumerate(COLUMNS.values(), 1):
        documented = {row[0].split("`")[1] for row in rows if not row[column].startswith("no")}
        assert documented == registry.at("any", Endpoint(url=url)).capabilities
