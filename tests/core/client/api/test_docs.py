import inspect
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import runwatch
from runwatch.core.client import api
from runwatch.core.model import errors
from tests.lab import images

PAGE = (Path(__file__).parents[4] / "docs/python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)
CLASSES = [
    runwatch.AsyncClient,
    runwatch.AsyncTargetHandle,
    runwatch.AsyncSandboxHandle,
    runwatch.AsyncRunHandle,
    runwatch.Client,
    runwatch.TargetHandle,
    runwatch.SandboxHandle,
    runwatch.RunHandle,
    runwatch.Result,
]


@pytest.fixture
def image():
    return images.PYTHON


@pytest.mark.parametrize(("code", "output"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_prints_what_the_page_says(
    code, output, client, with_engine, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with client.sandbox() if "box." in code and "as box" not in code else nullcontext() as box:
        exec(code, {"client": client, "box": box})
    assert capsys.readouterr().out == output
    assert client.sandboxes() == []


def test_no_example_goes_untested():
    assert PAGE.count("```python") == len(EXAMPLES)


def test_the_page_has_every_public_name_method_and_keyword():
    members = {name for kind in CLASSES for name in vars(kind) if not name.startswith("_")}
    keywords = {*runwatch.RunOptions.__annotations__, *runwatch.SandboxOptions.__annotations__}
    wanted = {*api.__all__, *members, *keywords}
    assert {name for name in wanted if not re.search(rf"[`. ]{name}[`(]", PAGE)} == set()
    assert [
        name for kind in CLASSES for name in members & {*vars(kind)} if not inspect.getdoc(vars(kind)[name])
    ] == []


def test_the_package_has_the_whole_api_and_every_error_and_nothing_else():
    assert {name: getattr(runwatch, name) for name in runwatch.__all__ if name != "__version__"} == {
        name: getattr(api, name) for name in api.__all__
    }
    assert {
        name for name, value in vars(errors).items() if value in runwatch.RunwatchError.__subclasses__()
    } < {*dir(runwatch)}
    assert not hasattr(runwatch, "Backend")


def test_importing_the_package_loads_none_of_it():
    code = "import sys, runwatch; print([name for name in sys.modules if name.startswith('runwatch.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
