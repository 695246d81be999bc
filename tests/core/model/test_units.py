import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "ms"),
    {
        "90": 90_000,
        "1.5s": 1500,
        ".5": 500,
        "250ms": 250,
        "10m": 600_000,
        "1h30m": 5_400_000,
        " 1 Hour 30 min ": 5_400_000,
        "30d": 2_592_000_000,
        "0": 0,
        "0.0001s": 1,
        "1.1s": 1100,
    }.items(),
)
def test_a_duration_is_read_in_milliseconds(text, ms):
    assert parse_duration(text) == ms


@pytest.mark.parametrize("text", ["", "soon", "-1", "1h30", "1,5s", "1e3", "nan", "1.2.3", "5x", "9" * 5000])
def test_what_is_not_a_duration_is_refused_with_examples(text):
    with pytest.raises(InvalidInput, match=r"not a duration.*1h30m"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"),
    {"4096": 4096, "5MB": 5_000_000, "64k": 65536, "1GiB": 1 << 30, "1.5 kb": 1500, "2Mi": 2 << 20}.items(),
)
def test_a_size_is_decimal_only_with_a_plain_b(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "big", "-1", "1.000", "1,000", "1MB 2kB", "1 000", "5XB"])
def test_what_is_not_a_size_is_refused_with_examples(text):
    with pytest.raises(InvalidInput, match=r"not a size.*1GiB"):
        parse_size(text)


def test_amounts_past_the_bounds_are_refused_by_naming_the_bound():
    with pytest.raises(InvalidInput, match="3650d or less"):
        parse_duration("3651d")
    with pytest.raises(InvalidInput, match="1 PiB or less"):
        parse_size("1025TiB")


def test_durations_read_as_they_are_written():
    written = ["0s", "250ms", "1s", "1.5s", "59.9s", "1m5s", "10m", "1h30m", "2d3h"]
    assert [format_duration(parse_duration(text)) for text in written] == written


def test_sizes_are_decimal_unless_they_are_a_power_of_two():
    sizes = {
        0: "0 B",
        999: "999 B",
        999_999: "1 MB",
        14_888_900: "14.9 MB",
        65536: "64 KiB",
        1 << 30: "1 GiB",
    }
    assert {size: format_size(size) for size in sizes} == sizes


@settings(derandomize=True, database=None)
@given(st.text("0123456789.smhdkib -", max_size=12))
def test_any_text_gives_a_number_or_a_clear_refusal(text):
    for parse in (parse_duration, parse_size):
        try:
            assert parse(text) >= 0
        except InvalidInput as error:
            assert repr(text) in error.message
