import json
import re
from pathlib import Path

from runwatch.gateway.mcp.tools import OPERATIONS, TOOLS, input_schema
from tests.gateway.mcp.agent import on_stdio

DOCS = Path(__file__).parents[3] / "docs"


def signature(name, takes):
    schema = input_schema(takes)
    return f"{name}({', '.join(key + '?' * (key not in schema['required']) for key in schema['properties'])})"


def test_the_page_lists_each_tool_and_operation_with_its_arguments():
    offered = [signature(name, one.arguments_type) for name, one in (TOOLS | OPERATIONS).items()]
    assert re.findall(r"^\| `(\w+\(.*?\))` \|", (DOCS / "mcp.md").read_text(), re.MULTILINE) == offered


def test_the_first_set_up_for_cursor_starts_the_server(home):
    first, *_ = map(json.loads, re.findall(r"```json\n(.*?)```", (DOCS / "agents.md").read_text(), re.DOTALL))
    server = first["mcpServers"]["runwatch"]
    with on_stdio(argv=[server["command"], *server["args"]]) as agent:
        assert list(agent.tools()) == list(TOOLS)
