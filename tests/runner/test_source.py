"""Parts of the C by themselves, and their agreement with the Python."""

import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

from runwatch.core.runner import protocol
from runwatch.core.runner.protocol import Failure, Kind, Option, RunStatus, State
from tests.runner.builds import SOURCE, compile_c

HERE = Path(__file__).parent
HEADER = re.sub(r"/\*.*?\*/", "", (SOURCE / "protocol.h").read_text(), flags=re.DOTALL)
STRUCTS = {
    "ready": protocol._READY,
    "start": protocol._START,
    "positions": protocol._POSITIONS,
    "status": protocol._STATUS,
    "find": protocol._FIND,
    "found": protocol._FOUND,
}
# From the reference implementation's vectors.h, by the length of the message.
SIPHASH_VECTORS = {
    0: "726fdb47dd0e0e31",
    1: "74f839c593dc67fd",
    7: "ab0200f58b01d137",
    8: "93f5f5799a932462",
    15: "a129ca6149be45e5",
    16: "3f2acc7f57c29bdb",
    33: "a7f32346f95978e3",
    63: "958a324ceb064572",
}
FUZZ_RUNS = os.environ.get("RUNWATCH_TEST_FUZZ_RUNS", "200000")


def names_in(enum):
    body = re.search(rf"enum {enum} {{(.*?)}}", HEADER, re.DOTALL)[1]
    return re.findall(r"[A-Z][A-Z_]+", body)


@pytest.fixture(scope="module")
def values(tmp_path_factory):
    """Return each constant of protocol.h and the size of each struct, as the compiler has them."""
    folder = tmp_path_factory.mktemp("values")
    names = [*set(re.findall(r"\b[A-Z][A-Z_]+\b", HEADER)), *(f"sizeof(struct {name})" for name in STRUCTS)]
    lines = "".join(f'printf("%ld\\n", (long){name});\n' for name in names)
    source = folder / "values.c"
    source.write_text(
        f'#include "protocol.h"\nint printf(const char *, ...);\nint main(void) {{\n{lines}}}\n'
    )
    printed = subprocess.check_output([compile_c(folder / "values", source)])
    return dict(zip(names, map(int, printed.split()), strict=True))


@pytest.mark.parametrize(
    ("enum", "python"),
    [("frame_type", Kind), ("start_flag", Option), ("run_state", State), ("start_failure", Failure)],
)
def test_the_enums_match_the_header(values, enum, python):
    in_header = {name: values[name] for name in names_in(enum) if name != "STARTED"}
    assert {member.name: member.value for member in python} == in_header


def test_the_version_and_the_limits_match_the_header(values):
    assert values["PROTOCOL_VERSION"] == protocol.VERSION
    for name in ("LARGEST_FRAME", "MOST_CHANNELS", "CHANNEL_WINDOW", "RUN_ID_SIZE"):
        assert values[name] == getattr(protocol, name)


@pytest.mark.parametrize("name", STRUCTS)
def test_a_struct_has_the_size_that_the_header_gives_it(values, name):
    assert STRUCTS[name].size == values[f"sizeof(struct {name})"]


@pytest.mark.parametrize("flag", names_in("status_flag"))
def test_a_status_flag_sets_the_property_of_its_name_and_no_other(values, flag):
    status = RunStatus.parse(bytes(protocol._STATUS.size))._replace(flags=values[flag], exit_status=1)
    properties = {name: name.lower() for name in names_in("status_flag")} | {"EXITED": "exit_code"}
    assert [name for name in properties if getattr(status, properties[name])] == [flag]


def test_siphash_gives_the_published_vectors(tmp_path):
    only_what_is_used = ("-ffunction-sections", "-Wl,--gc-sections")
    program = compile_c(tmp_path / "hash", HERE / "print_siphash.c", SOURCE / "peers.c", *only_what_is_used)
    hashes = subprocess.check_output([program], text=True).split()
    assert {size: hashes[size] for size in SIPHASH_VECTORS} == SIPHASH_VECTORS


def test_fuzzing_finds_no_fault_in_the_frame_parser(tmp_path):
    program = compile_c(tmp_path / "fuzz", HERE / "fuzz_frames.c", SOURCE / "frames.c", "-fsanitize=fuzzer")
    start = protocol.start("id", ["sh", "-c", ""], {"A": "b"}, "/", Option(0), spill_folders=["/var"])
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    (corpus / "orders").write_bytes(b"\7" + start + protocol.input_at(0, b"data") + protocol.frame(Kind.QUIT))
    argv = [program, "-seed=1", f"-runs={FUZZ_RUNS}", "-max_len=1024", corpus]
    done = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-4000:]
    assert f"Done {FUZZ_RUNS} runs" in done.stderr


@pytest.mark.parametrize(("processor", "machine"), [("x86_64", 62), ("aarch64", 183), ("armv7", 40)])
def test_a_committed_program_is_small_and_static_and_for_its_processor(processor, machine):
    program = (SOURCE.parent / f"core/runner/bin/runner-{processor}").read_bytes()
    assert len(program) <= 64_000
    executable, dynamic, interpreter = 2, 2, 3
    assert struct.unpack_from("<4s12x2H", program) == (b"\x7fELF", executable, machine)
    start, size, count = struct.unpack_from("<32xQ14x2H" if program[4] == 2 else "<28xI10x2H", program)
    segments = {struct.unpack_from("<I", program, start + number * size)[0] for number in range(count)}
    assert segments and not segments & {dynamic, interpreter}
