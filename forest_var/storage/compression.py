"""Compresses arrays. docs/format.md specifies the bytes.

Numbers compress far better once the same byte of many neighbours lies together.
"""

import base64
import io
import math
import mmap
import zlib
from collections.abc import Iterator, Mapping

import numpy as np

_WORD = 8
_WORDS_PER_BLOCK = 1 << 15


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Views of a contiguous array's bytes, in the order in which they are stored."""
    flat = array.reshape(-1).view(np.uint8)
    words = flat[: len(flat) // _WORD * _WORD].reshape(-1, _WORD)
    for start in range(0, len(words), _WORDS_PER_BLOCK):
        yield from words[start : start + _WORDS_PER_BLOCK].T
    if len(flat) > words.size:
        yield flat[words.size :]


def compress(array: np.ndarray) -> np.ndarray:
    array, out = np.require(array, requirements="C"), io.BytesIO()
    np.lib.format.write_array_header_1_0(out, np.lib.format.header_data_from_array_1_0(array))
    stream = zlib.compressobj(strategy=zlib.Z_RLE)
    for block in _blocks(array):
        out.write(stream.compress(block.tobytes()) + stream.flush(zlib.Z_BLOCK))
    out.write(stream.flush())
    return np.frombuffer(out.getbuffer(), np.uint8)


def decompress(blob: np.ndarray) -> np.ndarray:
    head = io.BytesIO(blob[: 1 << 12].tobytes())
    np.lib.format.read_magic(head)
    shape, _, dtype = np.lib.format.read_array_header_1_0(head)
    if dtype.kind not in "iuf":
        raise ValueError(f"an array holds {dtype}")
    # Its own pages, which go back to the system once a tensor has copied them, unlike the heap's.
    array = np.ndarray(
        shape, dtype, mmap.mmap(-1, max(math.prod(shape) * dtype.itemsize, 1), mmap.MAP_PRIVATE)
    )
    stream, pending = zlib.decompressobj(), bytearray()
    pieces = (blob[at : at + (1 << 14)] for at in range(head.tell(), len(blob), 1 << 14))
    for block in _blocks(array):
        while len(pending) < len(block) and (piece := next(pieces, None)) is not None:
            pending += stream.decompress(piece.data)
        block[:] = np.frombuffer(pending[: len(block)], np.uint8)
        del pending[: len(block)]
    if pending or any(stream.decompress(piece.data) for piece in pieces) or not stream.eof:
        raise ValueError("an array has the wrong length")
    return array


def to_text(blobs: Mapping[str, np.ndarray]) -> str:
    archive = io.BytesIO()
    np.savez(archive, **blobs)  # type: ignore[arg-type]
    return base64.b64encode(archive.getbuffer()).decode()


def from_text(text: str) -> Mapping[str, np.ndarray]:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)
