"""Imports YDF's random forests, boosters and CART, which also lie inside TF-DF models."""

import dataclasses
import os
from collections.abc import Sequence

from forest_var.trees.schema import Schema
from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.yggdrasil.boosting import BoostedSource
from tf_forest_var.sources.yggdrasil.features import Input, inputs_of, read_features
from tf_forest_var.sources.yggdrasil.library import quiet, ydf
from tf_forest_var.sources.yggdrasil.nodes import read_trees
from tf_forest_var.sources.yggdrasil.settings import Settings
from tf_forest_var.sources.yggdrasil.source import ForestSource

_WALKABLE = ("NUMERICAL", "DISCRETIZED_NUMERICAL", "BOOLEAN", "CATEGORICAL")


def check_supported(model: ydf.GenericModel) -> None:
    if isinstance(model, ydf.GenericLearner):
        raise ValueError(f"model is an untrained {type(model).__name__}. Pass what train returns.")
    if not isinstance(model, ydf.RandomForestModel | ydf.GradientBoostedTreesModel):
        raise TypeError(f"model must be a forest, a booster or CART, got {type(model).__name__}.")
    if model.task() != ydf.Task.REGRESSION:
        kind = (
            "a classifier" if model.task() == ydf.Task.CLASSIFICATION else model.task().name.lower()
        )
        raise TypeError(f"model is {kind}, but error bars need a regression model.")
    for feature in model.input_features():
        if feature.semantic.name not in _WALKABLE:
            raise ValueError(
                f"model's feature {feature.name!r} is a {feature.semantic.name}, which "
                "ForestVariance does not support. Pass the model's own leaf indices to "
                "LeafVariance instead."
            )


def read_model(
    model: ydf.GenericModel, inputs: Sequence[Input], schema: Schema, settings: Settings | None
) -> Imported:
    spec_columns = [index for given in inputs for index in given.spec_columns]
    forest, weight = read_trees(model, spec_columns, schema)
    if schema.label and weight:
        schema = dataclasses.replace(schema, weight=weight)
    is_boosted = isinstance(model, ydf.GradientBoostedTreesModel)
    if settings and settings.is_boosted != is_boosted:
        raise TypeError(
            f"learner is of another kind than the model, which is a {type(model).__name__}. Pass "
            "the learner that trained it."
        )
    kind = BoostedSource if is_boosted else ForestSource
    return Imported(forest, kind(model, forest, spec_columns, schema, settings))


def load(model: ydf.GenericModel | str | os.PathLike, learner: object) -> Imported:
    if isinstance(model, str | os.PathLike):
        with quiet():
            model = ydf.load_model(os.fspath(model))
    check_supported(model)
    if model.metadata().framework == "TF Keras":
        raise ValueError(
            "model was converted from TF-DF, and the conversion drops any preprocessing without "
            "recording that it did. Pass the TF-DF model's directory instead."
        )
    inputs = inputs_of(model.data_spec(), model.input_features_col_idxs())
    schema = Schema(read_features(model.data_spec(), inputs), label=model.label())
    return read_model(
        model, inputs, schema, None if learner is None else Settings.of_learner(learner)
    )
