"""Decodes the text files that people save: settings, themes, env files, public keys and secrets."""

from runwatch.core.model.errors import InvalidInput


def decode_text(data: bytes) -> str:
    """Decode a UTF-8 file, and end each of its lines with a plain newline."""
    text = decode_exactly(data).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:  # UTF-16 with no byte order mark passes for UTF-8 that is full of them
        line = text.partition("\0")[0].count("\n") + 1
        raise InvalidInput(f"line {line} has a NUL character; remove it, or save the file as UTF-8")
    # Joining two files leaves the second one's byte order mark at the start of a line.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff")


def decode_exactly(data: bytes) -> str:
    """Decode a UTF-8 file, with or without a byte order mark, and leave its line endings as they are."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InvalidInput(f"line {line} is not valid UTF-8; save the file as UTF-8") from None
