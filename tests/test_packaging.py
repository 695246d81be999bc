"""Installs the project as its users do, outside the checkout, and runs a command with it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from tests.programs import require

pytestmark = pytest.mark.extended

CHECKOUT = Path(__file__).parent.parent
SOURCE_FOLDERS = [link.name for link in (CHECKOUT / "src/runwatch").iterdir() if link.is_symlink()]
NOT_SOURCE = shutil.ignore_patterns("__pycache__", ".*")


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the working tree, with plain files for links, as a zip or a Windows checkout has them."""
    copy = tmp_path_factory.mktemp("project")
    for folder in ("src", *SOURCE_FOLDERS):
        shutil.copytree(CHECKOUT / folder, copy / folder, symlinks=True, ignore=NOT_SOURCE)
    for folder in SOURCE_FOLDERS:
        (link := copy / "src/runwatch" / folder).unlink()
        link.write_text(f"../../{folder}")
    for file in ("Makefile", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / file, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(project, tmp_path_factory):
    """`build` makes the sdist, and the wheel from that."""
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, project)
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="module")
def git_url(project):
    git = (require("git"), "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *step, env=env)
    return f"git+{project.as_uri()}"


def test_the_wheel_holds_every_source_and_data_file_and_nothing_else(project, wheel):
    files = [file for folder in SOURCE_FOLDERS for file in (project / folder).rglob("*")]
    expected = {f"runwatch/{file.relative_to(project)}" for file in files if file.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == expected | {"runwatch/__init__.py", "runwatch/py.typed"}
    assert any(name.endswith(".sh") for name in packed)


@pytest.mark.parametrize("processor", ["x86_64", "aarch64", "armv7"])
def test_the_wheel_and_the_sdist_carry_the_runner(wheel, processor):
    name = f"core/runner/bin/runner-{processor}"
    [sdist] = wheel.parent.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        [member] = [member for member in tarred if member.name.endswith(name)]
        carried = {zipped.read(f"runwatch/{name}"), tarred.extractfile(member).read()}
    assert carried == {(CHECKOUT / name).read_bytes()}


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_an_installed_copy_runs_a_command_and_keeps_its_output(source, request, tmp_path, home):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    python, runwatch = environment / "bin/python", environment / "bin/runwatch"
    # Borrows the dependencies. That folder's own .pth files, which lead to the checkout, are not read.
    [site_packages] = environment.glob("lib/python*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile")
    run(python, "-m", "pip", "install", *offline, request.getfixturevalue(source), cwd=tmp_path)

    imported = run(python, "-c", "import runwatch.tui.app as app; print(app.__file__)", cwd=tmp_path)
    assert Path(imported.strip()).resolve().is_relative_to(environment.resolve())
    assert run(runwatch, "exec", "local/scratch", "--", "echo", "installed", cwd=tmp_path) == "installed\n"
    scripts = [site_packages / "runwatch/core/hosts/ssh" / name for name in ("askpass.sh", "proxy_shell.sh")]
    assert all(os.access(script, os.X_OK) for script in scripts)  # `ssh` runs these itself
    assert run(runwatch, "logs", "last", cwd=tmp_path) == "installed\n"


def test_make_mends_the_links_that_an_editable_install_needs(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "copy", ignore=NOT_SOURCE)
    run(require("make"), "-C", copy, *(f"src/runwatch/{folder}/__init__.py" for folder in SOURCE_FOLDERS))
    assert all((copy / "src/runwatch" / folder).resolve() == copy / folder for folder in SOURCE_FOLDERS)


def test_an_edit_to_the_core_or_a_pre_release_replaces_the_supervisor(wheel, tmp_path, home):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    start = "from runwatch.cli.main import main; main()"

    def supervisor():
        run(sys.executable, "-c", start, "runs", env=os.environ | {"PYTHONPATH": str(tmp_path)}, cwd="/")
        return (home / "supervisor.lock").read_text()

    first = supervisor()
    assert supervisor() == first
    (tmp_path / "runwatch/core/runs/__init__.py").touch()
    assert (edited := supervisor()) != first
    package = tmp_path / "runwatch/__init__.py"
    package.write_text(package.read_text() + '__version__ = "99.2.0rc1"\n')
    assert (upgraded := supervisor()) != edited
    assert supervisor() == upgraded
