"""Reads and writes protocol buffers by field number, without their generated classes."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2

_Field = descriptor_pb2.FieldDescriptorProto
# On the wire, a nested message is bytes.
_TYPES = {
    tf.string: _Field.TYPE_BYTES,
    tf.float32: _Field.TYPE_FLOAT,
    tf.float64: _Field.TYPE_DOUBLE,
    tf.int32: _Field.TYPE_INT32,
    tf.int64: _Field.TYPE_INT64,
}


@functools.cache
def _descriptor(fields: tuple[tuple[int, tf.DType], ...]) -> bytes:
    files = descriptor_pb2.FileDescriptorSet()
    message = files.file.add(name="message.proto").message_type.add(name="Message")
    for number, dtype in fields:
        message.field.add(
            name=f"f{number}", number=number, type=_TYPES[dtype], label=_Field.LABEL_REPEATED
        )
    return b"bytes://" + files.SerializeToString()


def decode(
    messages: tf.Tensor, fields: Mapping[int, tf.DType]
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Returns how often each field occurs, `[messages, fields]`, and each one's padded values."""
    names, descriptor = [f"f{number}" for number in fields], _descriptor(tuple(fields.items()))
    return tf.io.decode_proto(messages, "Message", names, list(fields.values()), descriptor)


def encode(fields: Mapping[int, list[bytes]]) -> bytes:
    """One message of strings and nested messages."""
    names = [f"f{number}" for number in fields]
    descriptor = _descriptor(tuple((number, tf.string) for number in fields))
    sizes, values = [[len(v) for v in fields.values()]], [tf.constant([v]) for v in fields.values()]
    return tf.io.encode_proto(sizes, values, names, "Message", descriptor).numpy()[0]


class Messages:
    """Many serialised messages. They stay in one tensor, and need no Python object each."""

    def __init__(self, messages: Sequence[bytes] | tf.Tensor) -> None:
        is_tensor = isinstance(messages, tf.Tensor)
        self._tensor: tf.Tensor = messages if is_tensor else tf.constant(np.array(messages, object))

    def __getitem__(self, is_chosen: np.ndarray) -> "Messages":
        return Messages(self._tensor[is_chosen])

    def _first(self, fields: Mapping[int, tf.DType]) -> list[tf.Tensor]:
        if not len(self._tensor):
            return [tf.zeros([0], dtype) for dtype in fields.values()]
        return [values[:, 0] for values in decode(self._tensor, fields)[1]]

    def nested(self, *numbers: int) -> list["Messages"]:
        """An absent message is empty."""
        return list(map(Messages, self._first(dict.fromkeys(numbers, tf.string))))

    def numbers(self, fields: Mapping[int, type]) -> list[np.ndarray]:
        """An absent number is 0."""
        return [v.numpy() for v in self._first({n: tf.as_dtype(t) for n, t in fields.items()})]

    def are_empty(self) -> np.ndarray:
        return (self._tensor == b"").numpy()

    def as_bytes(self) -> np.ndarray:
        return self._tensor.numpy()
