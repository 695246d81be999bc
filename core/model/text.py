"""The text of a file that a person saved."""

import codecs

from runwatch.core.model.errors import InvalidInput

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Every line ends in a plain newline."""
    text = decode_exactly(data).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Joining two files leaves the second one's mark at the start of a line.
    return text.replace("\n\ufeff", "\n")


def decode_exactly(data: bytes) -> str:
    """As `decode_text`, but leaves the line endings as they are."""
    encoding = _encoding(data)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise InvalidInput(f"line {line} is not valid {encoding.upper()}; save the file as UTF-8") from None


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"
