"""Parses serialised tf.Examples.

tf.io.parse_example takes one key and one kind of list for each feature. Here a feature may have
its own name or its served one, and a number may come in an int64_list.
"""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_forest_var.graphs.namespace import formatted, refuse_if
from tf_forest_var.graphs.tensor_columns import MISSING_INTEGER
from tf_forest_var.wrappers import protos

_LISTS = (tf.string, tf.float32, tf.int64)  # In the order of the fields of Feature.


def _with_blank(messages: tf.Tensor) -> tf.Tensor:
    """Puts an empty message first. It stands for what is absent, and decode_proto needs one."""
    return tf.concat([[""], messages], 0)


class ExampleParser(tf.Module):
    def __init__(
        self,
        specs: Mapping[str, tf.TensorSpec],
        served: Mapping[str, str],
        integers_can_be_absent: bool,
    ) -> None:
        super().__init__()
        numbers = {key: place for place, name in enumerate(specs) for key in (name, served[name])}
        keys = tf.lookup.KeyValueTensorInitializer(
            list(numbers), np.array([*numbers.values()], np.int64)
        )
        self.places = tf.lookup.StaticHashTable(keys, -1)
        self._specs = tuple(specs.items())
        self._integers_can_be_absent = integers_can_be_absent

    def __call__(self, examples: tf.Tensor) -> dict[str, tf.Tensor]:
        """An absent or empty feature is a missing value."""
        examples = tf.reshape(examples, [-1])
        _, (features,) = protos.decode(_with_blank(examples), {1: tf.string})
        _, (entries,) = protos.decode(tf.strings.reduce_join(features, axis=1), {1: tf.string})
        at = tf.where(entries != "")
        _, (keys, values) = protos.decode(
            _with_blank(tf.gather_nd(entries, at)), {1: tf.string, 2: tf.string}
        )
        place = self.places.lookup(keys[1:, 0])
        cells = tf.boolean_mask(tf.stack([place, at[:, 0] - 1], axis=1), place >= 0)
        values = _with_blank(tf.boolean_mask(values[1:, 0], place >= 0))

        shape = [len(self._specs), tf.size(examples, tf.int64)]
        numbers = tf.range(1, tf.size(values))
        is_twice = tf.reduce_any(tf.scatter_nd(cells, tf.ones_like(numbers), shape) > 1, axis=1)
        names = tf.constant([name for name, _ in self._specs])
        with refuse_if(
            tf.reduce_any(is_twice),
            formatted("An example has \0 twice, under one name or both.", names[is_twice]),
        ):
            entry = tf.scatter_nd(cells, numbers, shape)
        _, lists = protos.decode(values, dict.fromkeys((1, 2, 3), tf.string))

        # Features of one type and shape are read together.
        alike: dict[tf.TensorSpec, list[int]] = {}
        for number, (_, spec) in enumerate(self._specs):
            alike.setdefault(tf.TensorSpec(spec.shape, spec.dtype), []).append(number)
        parsed: dict[str, tf.Tensor] = {}
        for spec, members in alike.items():
            messages = [tf.gather(of_kind[:, 0], tf.gather(entry, members)) for of_kind in lists]
            columns = tf.unstack(
                self._values(messages, spec, tf.gather(names, members)), len(members)
            )
            parsed |= {
                self._specs[n][0]: column for n, column in zip(members, columns, strict=True)
            }
        return parsed

    def _values(
        self, messages: list[tf.Tensor], spec: tf.TensorSpec, names: tf.Tensor
    ) -> tf.Tensor:
        """`messages` has each kind of list as `[features, rows]`."""
        shape, width = tf.shape(messages[0]), spec.shape[1:].num_elements()
        kinds: tuple[tf.DType, ...] = (tf.string,) if spec.dtype == tf.string else (tf.int64,)
        absent: object = "" if spec.dtype == tf.string else np.int64(MISSING_INTEGER)
        if spec.dtype.is_floating:
            kinds, absent = (tf.float32, tf.int64), tf.constant(np.nan, spec.dtype)
        result = tf.fill([tf.size(messages[0]), width], absent)
        is_bad = is_given = tf.zeros([tf.size(messages[0])], tf.bool)
        for kind, of_kind in zip(_LISTS, messages, strict=True):
            flat = tf.reshape(of_kind, [-1])
            if kind not in kinds:
                is_bad |= flat != ""
                continue
            sizes, (values,) = protos.decode(_with_blank(flat), {1: kind})
            sizes = sizes[1:, 0]
            values = tf.pad(values[1:], [[0, 0], [0, width]], constant_values=tf.zeros([], kind))
            result = tf.where(
                (sizes > 0)[:, None], tf.cast(values[:, :width], result.dtype), result
            )
            is_bad, is_given = is_bad | ((sizes > 0) & (sizes != width)), is_given | (sizes > 0)
        if kinds == (tf.int64,) and not self._integers_can_be_absent:
            is_bad |= ~is_given
        is_bad = tf.reduce_any(tf.reshape(is_bad, shape), axis=1)
        lists = " or ".join(
            f"{'bytes' if k == tf.string else k.name.removesuffix('32')}_list" for k in kinds
        )
        with refuse_if(
            tf.reduce_any(is_bad),
            formatted(f"\0 must be a {lists} of length {width}.", names[is_bad]),
        ):
            return tf.reshape(tf.cast(result, spec.dtype), [shape[0], shape[1], *spec.shape[1:]])
