"""A zip member's local header, which alone tells how much padding stands ahead of its bytes."""

import struct
from zipfile import ZipInfo

LOCAL_MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
LOCAL_HEADER_BYTES = _LOCAL_HEADER.size
"""Its fixed part. The member's name follows."""


def member_offset(member: ZipInfo, header: bytes, archive_size: int) -> int | None:
    """Where the member's bytes begin. None if `header` is none, or they would pass the end."""
    if len(header) != LOCAL_HEADER_BYTES or member.header_offset < 0:
        return None
    magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
    offset: int = member.header_offset + LOCAL_HEADER_BYTES + name_size + extra_size
    return offset if magic == LOCAL_MAGIC and offset + member.file_size <= archive_size else None
