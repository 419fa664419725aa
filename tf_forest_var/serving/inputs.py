"""The inputs of a serving signature, and their names."""

import dataclasses
import keyword
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from forest_var.model.fitted import FittedModel
from forest_var.trees.schema import Feature
from forest_var.types import Features

_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
# TensorFlow passes inputs as keyword arguments.
_RESERVED = {"self", *map(str.lower, keyword.kwlist)}


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Specs by the user's own names, and how to arrange such tensors for the call."""

    specs: dict[str, tf.TensorSpec]
    arrange: Callable[[dict[str, tf.Tensor]], Features]


def _feature_spec(feature: Feature, dtype: tf.DType) -> tf.TensorSpec:
    if feature.categories:
        dtype = tf.int64 if all(c.is_integer for c in feature.categories) else tf.string
    return tf.TensorSpec([None] if feature.width is None else [None, feature.width], dtype)


def layer_inputs(model: FittedModel) -> Inputs:
    schema = model.walked_trees.schema
    if model.ensemble:
        features = schema.features + (model.further.features if model.further else ())
        specs = {f.name: _feature_spec(f, tf.as_dtype(schema.dtype)) for f in features}
        return Inputs(specs, dict)
    spec = tf.TensorSpec([None, schema.num_columns], tf.int32)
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


def serving_names(names: Sequence[str], reserved: str = "self") -> dict[str, str]:
    """Maps names to ones that graphs accept. Plain names stay; the order given does not matter."""
    served: dict[str, str] = {}
    taken = {*_RESERVED, reserved}  # In lower case, as TensorFlow compares them.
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


def checked_shape(tensor: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """TF Serving does not hold a request to the signature's shapes, so the graph must."""
    if spec.shape.rank != 1:
        return tf.ensure_shape(tensor, spec.shape, name=f"shape_of_{spec.name}")
    # Takes [rows, 1] too. The raw op, because tf.shape may answer from the signature.
    rows = tf.raw_ops.Shape(input=tensor)[:1]
    return tf.reshape(tensor, rows, name=f"one_value_per_row_of_{spec.name}")
