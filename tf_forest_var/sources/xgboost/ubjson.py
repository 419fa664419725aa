"""Reads Universal Binary JSON. XGBoost's own reader can end the process on a damaged file."""

import io
import struct

import numpy as np

type Value = "dict[str, Value] | list[Value] | np.ndarray | str | float | None"
_NUMBERS = {
    marker.encode(): struct.Struct(f">{code}")
    for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def _number(stream: io.BytesIO, marker: bytes) -> int:
    return _NUMBERS[marker].unpack(stream.read(_NUMBERS[marker].size))[0]


def _text(stream: io.BytesIO, marker: bytes) -> str:
    return stream.read(_number(stream, marker)).decode()


def _array(stream: io.BytesIO) -> Value:
    marker = stream.read(1)
    if marker == b"$":
        number, _, count_marker = _NUMBERS[stream.read(1)], stream.read(1), stream.read(1)
        count = _number(stream, count_marker)
        array = np.frombuffer(stream.read(count * number.size), number.format, count)
        return array.astype(array.dtype.newbyteorder("="))
    if marker == b"#":
        return [_value(stream, stream.read(1)) for _ in range(_number(stream, stream.read(1)))]
    stream.seek(-len(marker), io.SEEK_CUR)
    return [_value(stream, marker) for marker in iter(lambda: stream.read(1), b"]")]


def _value(stream: io.BytesIO, marker: bytes) -> Value:
    if marker == b"{":
        markers = iter(lambda: stream.read(1), b"}")
        return {_text(stream, marker): _value(stream, stream.read(1)) for marker in markers}
    if marker == b"[":
        return _array(stream)
    if marker == b"S":
        return _text(stream, stream.read(1))
    return _CONSTANTS[marker] if marker in _CONSTANTS else _number(stream, marker)


def loads(content: bytes) -> Value:
    stream = io.BytesIO(content)
    return _value(stream, stream.read(1))
