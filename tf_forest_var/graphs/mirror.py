"""Holds a layer's fitted model in variables, for graphs and checkpoints.

The model's arrays and the variables share their memory. A traced graph gets all the exact outputs
from one variable, so it sees either the old statistics or the new.
"""

import dataclasses
import secrets

import numpy as np
import tensorflow as tf

from forest_var.inputs.encoding import Encoder
from forest_var.inputs.further import WiderEncoder
from forest_var.model.fitted import TABLES, FittedModel
from forest_var.storage import stored
from forest_var.storage.header import FORMAT_VERSION, Header
from forest_var.trees.ensemble import Ensemble, Trees
from forest_var.trees.packed_forest import PackedForest
from forest_var.trees.schema import Schema
from forest_var.walk.engine import Engine, GivenLeavesEngine, Reader
from tf_forest_var.graphs import appendix
from tf_forest_var.graphs.native_ops import NativeEngine
from tf_forest_var.graphs.tensor_columns import TensorEncoder
from tf_forest_var.graphs.variables import kernel_device, new_variable, outside_any_scope
from tf_forest_var.wrappers.tensors import as_tensor, shared

_OTHER_INPUTS = (
    "The layer was calibrated with other columns in by= than when this graph was traced, or with "
    "other categories in them. Trace the function again."
)


def _absent(name: str) -> np.ndarray:
    return np.empty((0,) * len(TABLES[name].shape), TABLES[name].dtype)


class TreeVariables:
    """What never changes: the trees, and the vocabularies of their features."""

    def __init__(self, trees: Trees) -> None:
        arrays = {}
        if isinstance(trees, Ensemble):
            trees = dataclasses.replace(trees, packed=PackedForest(shared(trees.packed.words)))
            steps = vars(trees.steps) if trees.steps else {}
            arrays = {"forest": trees.packed.words} | {f"step_{k}": v for k, v in steps.items()}
        self.trees, self.encoder = trees, TensorEncoder(trees)
        self._further: dict[Schema, TensorEncoder] = {}
        self._variables = [new_variable(*named) for named in arrays.items()]
        self._tensors = [variable.value() for variable in self._variables]
        # Their order is part of the stored format.
        self.resources = [*self._variables[:1], *self.encoder.tables.values(), *self._variables[1:]]

    def own_encoder(self, model: FittedModel) -> TensorEncoder:
        """Statistics may have settled the number of trees whose leaves are given."""
        return self.encoder if model.ensemble else TensorEncoder(model.walked_trees)

    def _of_further(self, schema: Schema) -> TensorEncoder:
        """Each is kept, since graphs may still read its tables."""
        if schema not in self._further:
            self._further[schema] = outside_any_scope(lambda: TensorEncoder(schema))
        return self._further[schema]

    def further_tables(self, model: FittedModel) -> list[tf.Module]:
        return [*self._of_further(model.further).tables.values()] if model.further else []

    def encoder_for(self, model: FittedModel) -> Encoder:
        """Of all the layer's inputs."""
        own = self.own_encoder(model)
        return WiderEncoder(own, self._of_further(model.further)) if model.further else own

    def engine(self, model: FittedModel) -> Engine:
        if not model.ensemble:
            return GivenLeavesEngine(model.walked_trees)
        return NativeEngine(model.ensemble, self._variables[0], self._variables[1:])

    def reset(self) -> None:
        """Undoes what a checkpoint of another forest has written."""
        for variable, tensor in zip(self._variables, self._tensors, strict=True):
            variable.assign(tensor)


class Mirror:
    def __init__(self) -> None:
        self.variables = {
            name: new_variable(name, _absent(name))
            for name in TABLES
            if name not in appendix.TABLES
        }
        self._header, self._stamp = new_variable("header", np.zeros(1, np.int64)), 0
        # What checkpoints and SavedModels see. Its attributes' names are part of the stored format.
        self.tracked = tf.Module()
        self.tracked.header = self._header
        self.tracked.tables = {stored.checkpoint_key(k): v for k, v in self.variables.items()}

    @staticmethod
    def _traced_for(model: FittedModel) -> np.ndarray:
        """The stored header, and the numbers of leaves and targets."""
        sizes = model.leaves.mean.shape if model.leaves else (0, 0)
        return np.append(Header.of(model).words(), sizes)

    def install(self, model: FittedModel) -> FittedModel:
        """Returns the same model, in the variables' memory."""
        with tf.init_scope():
            arrays = {name: shared(array) for name, array in model.arrays().items()}
            # What is dropped goes first, so that it is never served beside the new leaf table.
            for name in sorted(self.variables, key=arrays.__contains__):
                with tf.device(kernel_device()):
                    self.variables[name].assign(as_tensor(arrays.get(name, _absent(name))))
            stamp = secrets.randbits(62)
            self._header.assign(np.r_[self._traced_for(model), appendix.packed(model), stamp])
            self._stamp = stamp
        return model.with_arrays(arrays)

    def is_overwritten(self) -> bool:
        """A checkpoint writes the variables without telling anyone. The stamp gives it away."""
        if not tf.executing_eagerly():
            with tf.init_scope():
                return self.is_overwritten()
        # By the raw op, since every call pays for it.
        header = tf.raw_ops.ReadVariableOp(resource=self._header.handle, dtype=tf.int64)
        return memoryview(header)[-1] != self._stamp

    def restored(self) -> stored.Stored:
        arrays = {name: np.asarray(variable.value()) for name, variable in self.variables.items()}
        header = np.asarray(self._header.value())
        with stored.reporting_damage():
            if header[0] == FORMAT_VERSION:
                arrays |= appendix.unpacked(header[len(Header.from_words(header).words()) + 2 :])
        return stored.from_checkpoint(header, arrays)

    def reader(self, model: FittedModel) -> Reader:
        """For one graph, which then follows later changes to the layer, or says why it cannot."""
        header, traced = self._header.value(), self._traced_for(model)
        same = tf.raw_ops.Equal(x=header[: len(traced)], y=traced, incompatible_shape_error=False)
        message = (
            "The layer's statistics no longer match those that this graph was traced with. Either "
            "a checkpoint of another forest, ddof, shrinkage or format version was restored, or "
            "the number of targets has changed. After restoring a checkpoint, call the layer once "
            "outside the graph, which checks the checkpoint. Otherwise trace the function again."
        )
        is_same_layer = tf.Assert(tf.reduce_all(same), [message])

        rest = header[len(traced) :]

        def read(array: np.ndarray) -> tf.Tensor:
            name = model.name_of(array)
            with tf.control_dependencies([is_same_layer]):
                is_appended = name in appendix.TABLES
                value = appendix.read(rest, name) if is_appended else self.variables[name].value()
            value = value if name == "leaf_table" else _if_present(name, value)
            if name != "noise_runs":
                return value
            with tf.control_dependencies([value]):
                is_for_inputs = tf.Assert(appendix.is_for(rest, model), [_OTHER_INPUTS])
            with tf.control_dependencies([is_for_inputs]):
                return tf.identity(value)

        return read


def _if_present(name: str, value: tf.Tensor) -> tf.Tensor:
    message = (
        f"The layer no longer holds the {name} that this graph was traced with, because its "
        "statistics have changed. Call adapt with the same options as before, and then calibrate "
        "if the layer was calibrated."
    )
    with tf.control_dependencies([tf.Assert(tf.size(value, tf.int64) > 0, [message])]):
        return tf.identity(value)
