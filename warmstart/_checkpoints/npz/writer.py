"""Lay out an archive as `numpy.savez` does."""

from collections.abc import Container, Sequence

from warmstart._checkpoints.dtypes import NUMPY_TYPES
from warmstart._checkpoints.files.zip_writer import CarriedRecord, CrcPlace, Part, zip_segments
from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.npy import header_bytes
from warmstart._checkpoints.npz.entries import MARIAN_CONFIG, rewritten
from warmstart._checkpoints.npz.reader import SUFFIX, NpzExtras
from warmstart._checkpoints.refusals import check_dtypes
from warmstart._core.errors import OutputFormatError
from warmstart._core.layout import Layout, PackedFile, TensorBytes
from warmstart._core.urls import is_remote

_MAX_NAME_BYTES = 4000
"""The first one must lie within what is read to recognise a file."""


def lay_out(request: OutputRequest) -> Layout:
    check_dtypes(request.tensors, NUMPY_TYPES, "npz")
    extras = request.source.extras
    carried: dict[str, Sequence[Part]] = {}
    for path, (member, header) in extras.others.items() if isinstance(extras, NpzExtras) else ():
        name = path.removesuffix(SUFFIX)
        if name in request.excluded:
            continue
        new = rewritten(name, member, header, request.replacements) if header else None
        carried[path] = [new or CarriedRecord(member.size, member.pieces, member.crc)]
    members: dict[str, Sequence[Part]] = {}
    for tensor in request.tensors:
        path = tensor.name + SUFFIX
        stored = path.encode(errors="replace")
        if (
            path in carried
            or "\0" in path
            or stored.decode() != path
            or len(stored) > _MAX_NAME_BYTES
        ):
            raise OutputFormatError(
                f"{tensor.name!r:.200} cannot be the name of an array in {request.url}. Give that "
                "tensor another with `rename`, or write zarr instead."
            )
        values = TensorBytes(tensor.name, tensor.nbytes)
        members[path] = header_bytes(tensor.shape, tensor.dtype), values
    members |= carried
    if isinstance(extras, NpzExtras):  # A loader may unpack `values()` by position.
        places = {path: at for at, path in enumerate(extras.paths)}
        for tensor in request.tensors:  # A renamed one stays where it was.
            origin = places.get(tensor.sources[0] + SUFFIX, len(places))
            places.setdefault(tensor.name + SUFFIX, origin)
        members = {path: members[path] for path in sorted(members, key=places.__getitem__)}
    segments = zip_segments(members, _crc_place(request.url, members))
    return Layout((request.url,), False, [PackedFile(request.url, segments)], checksum="crc32")


def _crc_place(url: str, paths: Container[str]) -> CrcPlace:
    """An upload is written in order, so as in numpy's streams, a checksum follows its member."""
    if not is_remote(url):
        return "ahead"
    # Marian's reader goes from one member straight to the next, and would stop at a checksum.
    return "omitted" if MARIAN_CONFIG + SUFFIX in paths else "behind"
