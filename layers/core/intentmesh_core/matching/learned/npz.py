"""Arrays in numpy's .npz format, which is a zip file, stored without pickle or compression."""

import io
import math
import struct
from collections.abc import Mapping
from zipfile import BadZipFile, ZipFile, ZipInfo
from zlib import crc32

import numpy as np

from intentmesh_core.matching.learned.arrays import Array

_ZIP_HEADER = struct.Struct("<26xHH")  # it ends in the lengths of a member's name and extra fields
_ZIP_EXTRA = struct.Struct("<HH")  # an extra field's id and length
_PADDING_ID, _ALIGNMENT = 0xA11E, 64  # readers skip an extra field that they do not know


def dump_arrays(arrays: Mapping[str, Array]) -> bytes:
    """An .npz file in which each array is aligned, so that it can be used where it lies."""
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            member = ZipInfo(f"{name}.npy")
            start = buffer.tell() + _ZIP_HEADER.size + len(member.filename) + _ZIP_EXTRA.size
            padding = -start % _ALIGNMENT
            member.extra = _ZIP_EXTRA.pack(_PADDING_ID, padding) + bytes(padding)
            with archive.open(member, "w") as file:
                np.lib.format.write_array(file, np.asarray(array, order="C"), allow_pickle=False)
    return buffer.getvalue()


def load_arrays(data: bytes) -> dict[str, Array]:
    """Read an .npz file as read-only views of `data`. `np.load` would need the memory twice."""
    file, arrays = io.BytesIO(data), {}
    for member in ZipFile(file).infolist():
        start = member.header_offset + _ZIP_HEADER.size
        if not _ZIP_HEADER.size <= start <= len(data):
            raise BadZipFile(f"{member.filename} is outside the file.")
        start += sum(_ZIP_HEADER.unpack_from(data, member.header_offset))
        if crc32(memoryview(data)[start : start + member.file_size]) != member.CRC:
            raise BadZipFile(f"{member.filename} is damaged.")
        file.seek(start)
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        array = np.frombuffer(data, dtype, math.prod(shape), file.tell()).reshape(shape)
        # An earlier release did not align its arrays, so those are copied.
        arrays[member.filename.removesuffix(".npy")] = np.require(array, requirements="A")
    return arrays
