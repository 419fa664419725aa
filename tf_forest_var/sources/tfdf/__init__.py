"""Imports TF-DF models, live or saved. A saved one needs YDF but not TF-DF."""

import os
import tempfile
from typing import Protocol

import tensorflow as tf

from forest_var.trees.schema import Schema
from tf_forest_var.sources import yggdrasil
from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.tfdf.graph import Origin, trace_columns
from tf_forest_var.sources.yggdrasil.features import Input, read_features
from tf_forest_var.sources.yggdrasil.library import quiet, ydf
from tf_forest_var.sources.yggdrasil.settings import Hyperparameters, Settings


class KerasForest(Protocol):
    """A TF-DF model. One that was loaded from disk lacks the settings."""

    built: bool
    learner: str
    learner_params: Hyperparameters

    def save(self, path: str) -> None: ...
    def yggdrasil_model_path_tensor(self) -> tf.Tensor: ...


def load(
    model: KerasForest | str | os.PathLike, learner: object, head: str | None = None
) -> Imported:
    settings = None if learner is None else Settings.of_learner(learner)
    if isinstance(model, str | os.PathLike):
        return _from_directory(os.fspath(model), settings, head)
    if not hasattr(model, "learner_params"):  # Loaded from disk, where its assets still lie.
        assets = model.yggdrasil_model_path_tensor().numpy().decode()
        return _from_directory(os.path.dirname(assets.rstrip("/")), settings, head)
    if not model.built:
        raise ValueError(f"model is not fitted ({type(model).__name__}). Call its fit first.")
    if settings is None:
        settings = Settings.of(model.learner_params, model.learner)
    # Saving is the public way to see the model's graph.
    with tempfile.TemporaryDirectory() as directory:
        model.save(directory)
        return _from_directory(directory, settings, head)


def _forest_in(assets: str, head: str | None) -> ydf.GenericModel:
    """A multi-task model has a forest for each task, beside a header that only lists them."""
    names = tf.io.gfile.listdir(assets)
    prefixes = [
        name.removesuffix("data_spec.pb") for name in names if name.endswith("data_spec.pb")
    ]
    is_multitask = any(name.endswith("multitasker.pb") for name in names)
    if not is_multitask and (len(prefixes) != 1 or head is not None):
        raise ValueError(
            "model must hold exactly one forest."
            if head is None
            else f"head is for multi-task TF-DF models only, got {head!r}."
        )
    with quiet():
        own = (prefix for prefix in sorted(prefixes) if f"{prefix}multitasker.pb" not in names)
        models = [ydf.load_model(assets, ydf.ModelIOOptions(file_prefix=prefix)) for prefix in own]
    if not is_multitask:
        return models[0]
    heads = {model.label(): model for model in models if model.task() == ydf.Task.REGRESSION}
    if head is None and len(heads) == 1:
        return heads.popitem()[1]
    if not isinstance(head, str) or head not in heads:
        raise ValueError(f"head must name one of the regression tasks {list(heads)}, got {head!r}.")
    return heads[head]


def _from_directory(directory: str, settings: Settings | None, head: str | None) -> Imported:
    graph_path, assets = (
        os.path.join(directory, "saved_model.pb"),
        os.path.join(directory, "assets"),
    )
    if not (tf.io.gfile.exists(graph_path) and tf.io.gfile.exists(assets)):
        raise ValueError(f"model is the path {directory!r}, but no saved model is there.")
    model = _forest_in(assets, head)
    yggdrasil.check_supported(model)
    with tf.io.gfile.GFile(graph_path, "rb") as graph:
        origins = trace_columns(graph.read())

    if stacked := [name for name in model.input_feature_names() if name not in origins]:
        raise ValueError(
            f"model's head reads {stacked[0]!r}, which another head predicts. As head=, choose a "
            "task that reads only the input features."
        )
    inputs = _group_by_input({f.column_idx: origins[f.name] for f in model.input_features()})
    features = read_features(model.data_spec(), inputs)
    if next(iter(origins.values())).name is None:
        schema = Schema.of_matrix(features[0].width, features[0].categories)
    else:
        schema = Schema(features)
    return yggdrasil.read_model(model, inputs, schema, settings)


def _group_by_input(origins: dict[int, Origin]) -> list[Input]:
    groups: dict[str | None, list[tuple[int, int]]] = {}
    for column, origin in origins.items():
        groups.setdefault(origin.name, []).append((origin.position, column))
    inputs = []
    for name, members in groups.items():
        indices, columns = zip(*sorted(members), strict=True)
        first = origins[columns[0]]
        if indices != tuple(range(first.width or 1)):
            raise ValueError(
                f"model has preprocessing that repeats or leaves out parts of {name or 'its input'}"
                ". Pass model.call_get_leaves(x) to LeafVariance instead."
            )
        inputs.append(Input(name or "inputs", first.width, columns, first.integer_offset))
    return inputs
