"""Reads and writes protocol buffers by field number, without their generated classes."""

import functools
from collections.abc import Mapping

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
