"""The `crc32` field of a stored JSON object, which shows damage that leaves it valid JSON.

It comes first, so that it is quick to find and can be deleted without mending a comma. It covers all that follows
its comma but carriage returns and trailing white space, which copying and editors change.
"""

import re
from codecs import BOM_UTF8
from zlib import crc32

_FIELD = re.compile(rb'(?:%s)?\{\s*"crc32": ?"([0-9a-f]{8})",' % BOM_UTF8)


class Mismatch(ValueError):
    def __init__(self) -> None:
        super().__init__("its checksum does not match (after an edit on purpose, delete its crc32 field)")


def sealed(text: bytes) -> bytes:
    """A JSON object with at least one field, either on one line or indented by one space, with its checksum."""
    fields = text[1:]
    field = b'{\n "crc32": "%08x",' if fields.startswith(b"\n") else b'{"crc32":"%08x",'
    return field % _checksum(fields) + fields


def unsealed(text: bytes) -> bytes:
    """The object without its checksum, which must match if it has one."""
    return checked(text) or text.removeprefix(BOM_UTF8)


def checked(text: bytes) -> bytes | None:
    """The same, but None if it has no checksum."""
    if not (field := _FIELD.match(text)):
        return None
    fields = text[field.end() :]
    if int(field[1], 16) != _checksum(fields):
        raise Mismatch
    return b"{" + fields


def _checksum(fields: bytes) -> int:
    return crc32(fields.rstrip().replace(b"\r", b""))
