"""Signs of damage in a video file that FFmpeg passes over in silence. Each is raised as an error.

FFmpeg is made for playing: at a fault in a container it skips to the next part that it can read, or ends the video
there, and it ignores Matroska's checksums.
"""

import io
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import av

_CUT_OFF = "it is cut off"
_PARENT_BOXES = {b"moov", b"trak", b"edts", b"mdia", b"minf", b"stbl", b"mvex", b"moof", b"traf"}
_SEGMENT, _CLUSTER, _GROUP, _CRC, _VOID = 0x18538067, 0x1F43B675, 0xA0, 0xBF, 0xEC
_BLOCKS = {0xA1, 0xA3}
# Cluster, SeekHead, Info, Tracks, Cues, Attachments, Chapters, Tags
_IN_SEGMENT = {_CLUSTER, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367}
# SimpleBlock, BlockGroup, Timestamp, SilentTracks, Position, PrevSize
_IN_CLUSTER = {0xA3, _GROUP, 0xE7, 0x5854, 0xA7, 0xAB}
_CHUNK = 1 << 20

# A run of zeros that no encoder writes within a frame. MPEG's codecs forbid it, and in the others it is unlikely.
# They allow it as padding after one, but that cannot be told from a frame whose end is lost.
_ZEROS = dict.fromkeys(("h264", "hevc", "mpeg4"), bytes(16)) | dict.fromkeys(("vp8", "vp9", "av1"), bytes(256))
_STRICTER = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


def check_frame(codec: str, data: bytes) -> None:
    """Zeros are what a failed download or disk leaves."""
    if codec in _ZEROS and _ZEROS[codec] in data:
        raise ValueError("a frame is overwritten or padded with zeros; if the video plays whole, encode it again")


def stricter_decoder(codec: av.VideoCodecContext) -> av.VideoCodecContext | None:
    """One that fails on damage which FFmpeg's own decoder paints over. It knows nothing of the container's tags."""
    if (name := _STRICTER.get(codec.name, "")) not in av.codecs_available:
        return None
    if not codec.format or codec.format.components[0].bits > 8:  # PyAV's libvpx is built for 8 bits only
        return None
    return av.Codec(name).create("video")


def check_container(file: BinaryIO, kind: str, blocks_read: int, ends_early: bool) -> None:
    """`kind` is FFmpeg's name for the container, and `blocks_read` the number of places where it found a packet.

    `ends_early` says that the packets end before the stated duration. In a file that was written piece by piece, that
    is the only sign of a cut between two pieces.
    """
    size = file.seek(0, io.SEEK_END)
    if "matroska" in kind:
        if _matroska_blocks(file, size, ends_early) > blocks_read:
            raise ValueError("some of its frames cannot be found")
    elif "mov" in kind:
        _check_mp4(file, size, ends_early)
    elif int.from_bytes(_read(file, 4, 4), "little") + 8 > size:  # AVI begins with its length
        raise ValueError(_CUT_OFF)


def _read(file: BinaryIO, start: int, count: int) -> bytes:
    file.seek(start)
    return file.read(count)


def _broken(place: int) -> ValueError:
    return ValueError(f"it is damaged near byte {place:,}")


def _check_mp4(file: BinaryIO, size: int, ends_early: bool) -> None:
    """What follows the last box is harmless, unless the file is in fragments, of which it may have been one."""
    names: list[bytes] = []
    end = 0
    for name, start, end in _boxes(file, 0, size):
        if end > size:
            if name in (b"moov", b"moof", b"mdat"):
                raise ValueError(_CUT_OFF)
            break
        _check_box(file, name, start, end)
        if name == b"mdat" and b"moof" in names and names[-1] != b"moof":
            raise _broken(start)
        names.append(name)
    if b"moof" in names and (ends_early or end != size):
        raise ValueError(_CUT_OFF) if end > size - 8 else _broken(end)


def _check_box(file: BinaryIO, name: bytes, start: int, end: int) -> None:
    """A box's children must fill it."""
    if name in _PARENT_BOXES:
        reached = start
        for child, inside, reached in _boxes(file, start, end):
            if reached > end:
                raise _broken(inside)
            _check_box(file, child, inside, reached)
        if end - reached > 8:  # QuickTime may end a list with zeros
            raise _broken(reached)


def _boxes(file: BinaryIO, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Each box's name, and where its content starts and ends, up to the first thing that is not a box."""
    while start + 8 <= end:
        head = _read(file, start, 16)
        length, name = int.from_bytes(head[:4]), head[4:8]
        length, skipped = (int.from_bytes(head[8:]), 16) if length == 1 else (length or end - start, 8)
        if length < skipped or not name.decode("latin-1").isprintable():
            return
        yield name, start + skipped, start + length
        start += length


def _matroska_blocks(file: BinaryIO, size: int, ends_early: bool) -> int:
    """The number of blocks in all tracks. In a file that was streamed, the segment and its clusters have no length."""
    name, place, length = _element(file, 0)
    while name != _SEGMENT:
        name, place, length = _element(file, place + (length or 0))
    if length is None and _element(file, place)[0] == _VOID:  # the room for an index that was never filled in
        raise ValueError("it was never finished by the program that wrote it")
    end, blocks, known = size if length is None else place + length, 0, _IN_SEGMENT | {_VOID, _CRC}
    if end > size or (length is None and ends_early):
        raise ValueError(_CUT_OFF)
    while place < end:
        name, start, length = _element(file, place)
        if name == _CLUSTER and length is None:
            place, known = start, known | _IN_CLUSTER
            continue
        if name not in known or length is None:
            raise _broken(place)
        if (place := start + length) > end:
            raise ValueError(_CUT_OFF) if end == size else _broken(start)
        blocks += _blocks_in(file, name, start, place)
    return blocks


def _blocks_in(file: BinaryIO, name: int, place: int, end: int) -> int:
    """An element's children must fill it, and match its checksum if it has one."""
    if name not in _IN_SEGMENT and name != _GROUP:
        return name in _BLOCKS
    blocks = 0
    while place < end:
        child, start, length = _element(file, place)
        if length is None or start + length > end or (name == _CLUSTER and child not in {*_IN_CLUSTER, _CRC, _VOID}):
            raise _broken(place)
        place = start + length
        if child == _CRC and int.from_bytes(_read(file, start, 4), "little") != _crc(file, place, end):
            raise ValueError(f"the checksum at byte {start:,} is wrong")
        if name in (_CLUSTER, _GROUP):
            blocks += _blocks_in(file, child, start, place)
    return blocks


def _element(file: BinaryIO, place: int) -> tuple[int, int, int | None]:
    """A Matroska element's ID, the start of its content, and its length if it states one."""
    head = _read(file, place, 12)
    padded = head.ljust(12, b"\xff")
    split = 9 - padded[0].bit_length()  # the ID and the length each give their own width by their leading zeros
    width = 9 - padded[split].bit_length()
    if split > 4 or width > 8:
        raise _broken(place)
    if split + width > len(head):
        raise ValueError(_CUT_OFF)
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[split : split + width]) & unknown
    return int.from_bytes(head[:split]), place + split + width, None if length == unknown else length


def _crc(file: BinaryIO, start: int, end: int) -> int:
    crc = 0
    for place in range(start, end, _CHUNK):
        crc = zlib.crc32(_read(file, place, min(_CHUNK, end - place)), crc)
    return crc
