"""Holds a layer's fitted model in variables, for graphs and checkpoints.

The model's arrays and the variables share their memory. A traced graph gets all the exact outputs
from one variable, so it sees either the old statistics or the new.
"""

import dataclasses
import secrets

import numpy as np
import tensorflow as tf

from forest_var.model.fitted import TABLES, FittedModel
from forest_var.storage import stored
from forest_var.storage.header import Header
from forest_var.trees.ensemble import Ensemble, Trees
from forest_var.trees.packed_forest import PackedForest
from forest_var.walk.engine import Engine, GivenLeavesEngine, Reader
from tf_forest_var.graphs.native_ops import NativeEngine
from tf_forest_var.graphs.tensor_columns import TensorEncoder
from tf_forest_var.graphs.variables import kernel_device, new_variable
from tf_forest_var.wrappers.tensors import as_tensor, shared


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
        self._variables = [new_variable(*named) for named in arrays.items()]
        self._tensors = [variable.value() for variable in self._variables]
        # Their order is part of the stored format.
        self.resources = [*self._variables[:1], *self.encoder.tables.values(), *self._variables[1:]]

    def encoder_for(self, model: FittedModel) -> TensorEncoder:
        """Statistics may have settled the number of trees whose leaves are given."""
        return self.encoder if model.ensemble else TensorEncoder(model.walked_trees)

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
        self.variables = {name: new_variable(name, _absent(name)) for name in TABLES}
        self._header, self._stamp = new_variable("header", np.zeros(1, np.int64)), 0
        # What checkpoints and SavedModels see. Its attributes' names are part of the stored format.
        self.tracked = tf.Module()
        self.tracked.header = self._header
        self.tracked.tables = {stored.checkpoint_key(k): v for k, v in self.variables.items()}

    @staticmethod
    def _traced_for(model: FittedModel) -> np.ndarray:
        """The stored header, and the numbers of leaves and targets."""
        return np.append(
            Header.of(model).words(), model.leaves.mean.shape if model.leaves else (0, 0)
        )

    def install(self, model: FittedModel) -> FittedModel:
        """Returns the same model, in the variables' memory."""
        with tf.init_scope():
            arrays = {name: shared(array) for name, array in model.arrays().items()}
            # What is dropped goes first, so that it is never served beside the new leaf table.
            for name in sorted(TABLES, key=arrays.__contains__):
                with tf.device(kernel_device()):
                    self.variables[name].assign(as_tensor(arrays.get(name, _absent(name))))
            stamp = secrets.randbits(62)
            self._header.assign(np.append(self._traced_for(model), stamp))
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
        return stored.from_checkpoint(np.asarray(self._header.value()), arrays)

    def reader(self, model: FittedModel) -> Reader:
        """For one graph, which then follows later changes to the layer, or says why it cannot."""
        same = tf.raw_ops.Equal(
            x=self._header.value()[:-1], y=self._traced_for(model), incompatible_shape_error=False
        )
        message = (
            "The layer's statistics no longer match those that this graph was traced with. Either "
            "a checkpoint of another forest, ddof, shrinkage or format version was restored, or "
            "the number of targets has changed. After restoring a checkpoint, call the layer once "
            "outside the graph, which checks the checkpoint. Otherwise trace the function again."
        )
        is_same_layer = tf.Assert(tf.reduce_all(same), [message])

        def read(array: np.ndarray) -> tf.Tensor:
            with tf.control_dependencies([is_same_layer]):
                value = self.variables[name := model.name_of(array)].value()
            return value if name == "leaf_table" else _if_present(name, value)

        return read


def _if_present(name: str, value: tf.Tensor) -> tf.Tensor:
    message = (
        f"The layer no longer holds the {name} that this graph was traced with, because its "
        "statistics have changed. Call adapt with the same options as before, and then calibrate "
        "if the layer was calibrated."
    )
    with tf.control_dependencies([tf.Assert(tf.size(value, tf.int64) > 0, [message])]):
        return tf.identity(value)
