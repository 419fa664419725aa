"""The inputs of a serving signature, and their names."""

import dataclasses
import keyword
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_forest_var.core.schema import Feature
from tf_forest_var.data.tensor_columns import MISSING_INTEGER
from tf_forest_var.engines.base import Engine
from tf_forest_var.util.types import Features

_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_RESERVED = {
    "self",
    *map(str.lower, keyword.kwlist),
}  # TensorFlow passes inputs as keyword arguments.


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Specs by the user's own names, and how to arrange such tensors for the call."""

    specs: dict[str, tf.TensorSpec]
    arrange: Callable[[dict[str, tf.Tensor]], Features]


def _feature_spec(feature: Feature) -> tf.TensorSpec:
    dtype = tf.float32
    if feature.categories:
        dtype = tf.int64 if all(c.is_integer for c in feature.categories) else tf.string
    return tf.TensorSpec([None] if feature.width is None else [None, feature.width], dtype)


def layer_inputs(engine: Engine) -> Inputs:
    if engine.ensemble:
        return Inputs({f.name: _feature_spec(f) for f in engine.ensemble.schema.features}, dict)
    spec = tf.TensorSpec([None, engine.num_trees], tf.int32)
    return Inputs({"leaf_ids": spec}, lambda tensors: tensors["leaf_ids"])


def model_inputs(model: tf.Module) -> Inputs:
    if not getattr(model, "inputs", None):
        raise ValueError(
            f"The model {model.name!r} does not declare its inputs. Wrap it as "
            "keras.Model(inputs, model(inputs)), with inputs from keras.Input."
        )
    structure = model.input if hasattr(model, "input") else model.inputs[0]
    flat = tf.nest.flatten(structure)
    is_named = isinstance(structure, Mapping) and len(structure) == len(flat)
    names = sorted(structure) if is_named else [tensor.name for tensor in flat]
    specs = [tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for tensor in flat]
    return Inputs(
        dict(zip(names, specs, strict=True)),
        lambda tensors: tf.nest.pack_sequence_as(structure, [tensors[name] for name in names]),
    )


def serving_names(names: Sequence[str]) -> dict[str, str]:
    """Maps names to ones that graphs accept. Plain names stay; the order given does not matter."""
    served: dict[str, str] = {}
    taken = set(_RESERVED)  # In lower case, as TensorFlow compares them.
    for name in sorted(names):
        if _PLAIN_NAME.fullmatch(name) and name.lower() not in taken:
            served[name] = name
            taken.add(name.lower())
    for name in sorted(set(names) - served.keys()):
        unaccented = unicodedata.normalize("NFKD", name.replace("ß", "ss"))
        letters = "".join(c for c in unaccented if not unicodedata.combining(c))
        stem = re.sub(r"[^A-Za-z0-9]+", "_", letters).strip("_")
        stem = stem if stem[:1].isalpha() else f"x_{stem}".rstrip("_")
        choice, number = stem, 1
        while choice.lower() in taken:
            number += 1
            choice = f"{stem}_{number}"
        served[name] = choice
        taken.add(choice.lower())
    return {name: served[name] for name in names}


def blank(spec: tf.TensorSpec, rows: int) -> np.ndarray:
    shape = [rows, *(size or 1 for size in spec.shape[1:])]
    return (
        np.full(shape, b"", object)
        if spec.dtype == tf.string
        else tf.zeros(shape, spec.dtype).numpy()
    )


def parse_examples(
    serialized: tf.Tensor, specs: Mapping[str, tf.TensorSpec], *, integers_can_be_absent: bool
) -> dict[str, tf.Tensor]:
    """An absent feature is a missing value."""

    def feature(spec: tf.TensorSpec) -> tf.io.FixedLenFeature:
        shape = spec.shape[1:]
        if spec.dtype == tf.string:
            return tf.io.FixedLenFeature(shape, tf.string, tf.fill(shape, ""))
        if spec.dtype.is_floating:
            return tf.io.FixedLenFeature(shape, tf.float32, tf.fill(shape, np.nan))
        absent = tf.fill(shape, np.int64(MISSING_INTEGER)) if integers_can_be_absent else None
        return tf.io.FixedLenFeature(shape, tf.int64, absent)

    parsed = tf.io.parse_example(serialized, {name: feature(spec) for name, spec in specs.items()})
    return {name: tf.cast(parsed[name], spec.dtype) for name, spec in specs.items()}
