"""Imports YDF's random forests and CART, which also lie inside TF-DF models."""

import contextlib
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_forest_var.forest import Forest
from tf_forest_var.schema import CATEGORY_BASE, Categories, Feature, Schema
from tf_forest_var.sources.base import Source
from tf_forest_var.sources.yggdrasil_nodes import NodeReader, ydf

_WALKABLE = ("NUMERICAL", "DISCRETIZED_NUMERICAL", "BOOLEAN", "CATEGORICAL")
_VALIDATION = "validation_ratio"  # The share of rows that CART sets aside for pruning.
# A second tree is given its rows, and is trained alone.
_ONE_TREE = {
    "num_trees": 1,
    "bootstrap_training_dataset": False,
    "compute_oob_performances": False,
    "compute_oob_variable_importances": False,
    "pure_serving_model": False,
    "num_threads": 1,
}


class Input(NamedTuple):
    """One input of the model, and the columns of the data spec that it fills."""

    name: str
    width: int | None
    spec_columns: Sequence[int]
    integer_offset: int = 0  # Added to integer categories before the trees see them.


def _enum_name(message: Any, field: str) -> str:
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return values[getattr(message, field)].name


def check_supported(model: Any) -> None:
    if isinstance(model, ydf.GenericLearner):
        raise ValueError(f"model is an untrained {type(model).__name__}. Pass what train returns.")
    if isinstance(model, ydf.GradientBoostedTreesModel):
        raise TypeError(
            "model is boosted. Its trees fit each other's errors, so their leaves and their spread "
            "say nothing of the variance of y."
        )
    if not isinstance(model, ydf.RandomForestModel):
        raise TypeError(f"model must be a random forest or CART, got {type(model).__name__}.")
    if model.task() != ydf.Task.REGRESSION:
        kind = "a classifier" if model.task() == ydf.Task.CLASSIFICATION else model.task().name
        raise TypeError(f"model is {kind}, but variance needs a regression forest.")
    for feature in model.input_features():
        if feature.semantic.name not in _WALKABLE:
            raise ValueError(
                f"model's feature {feature.name!r} is a {feature.semantic.name}, which cannot be "
                "walked. Pass the model's own leaf indices to LeafVariance instead."
            )


def _categories(column: Any, offset: int) -> Categories:
    spec = column.categorical
    if spec.is_already_integerized:
        numbers = range(-offset, spec.number_of_unique_values - offset)
        return Categories(tuple(b"%d" % n for n in numbers), True, b"%d" % (-1 - offset))
    words = [b"<OOD>"] * spec.number_of_unique_values
    for word, entry in spec.items.items():
        words[entry.index] = word if isinstance(word, bytes) else word.encode()
    return Categories(tuple(words), is_integer="INT" in _enum_name(column, "dtype"))


def read_features(data_spec: Any, inputs: Sequence[Input]) -> tuple[Feature, ...]:
    def feature(given: Input) -> Feature:
        columns = [data_spec.columns[index] for index in given.spec_columns]
        coded = [column for column in columns if _enum_name(column, "type") == "CATEGORICAL"]
        if 0 < len(coded) < len(columns):
            raise ValueError(
                f"model's feature {given.name!r} mixes categories and numbers. Pass the model's "
                "own leaf indices to LeafVariance instead."
            )
        vocabularies = tuple(_categories(column, given.integer_offset) for column in coded)
        return Feature(given.name, given.width, vocabularies)

    return tuple(map(feature, inputs))


def learner_settings(learner: Any) -> dict[str, Any] | None:
    if learner is None:
        return None
    if not isinstance(learner, ydf.RandomForestLearner | ydf.CartLearner):
        raise TypeError(
            f"learner must be a YDF RandomForestLearner or CartLearner, got {learner!r}."
        )
    return forest_settings(learner.hyperparameters, is_cart=isinstance(learner, ydf.CartLearner))


def forest_settings(hyperparameters: Mapping[str, Any], *, is_cart: bool) -> dict[str, Any]:
    """The arguments under which a RandomForestLearner grows the same trees."""
    known = inspect.signature(ydf.RandomForestLearner).parameters
    # YDF refuses some pairs of arguments even where one only repeats its default.
    settings = {
        name: value
        for name, value in hyperparameters.items()
        if name in known and value not in (None, known[name].default)
    }
    count, share = "num_candidate_attributes", "num_candidate_attributes_ratio"
    settings.pop(count if settings.get(share, 0) > 0 else share, None)
    if is_cart:
        settings |= _cart_settings(hyperparameters["validation_ratio"])
    return settings


def _cart_settings(validation_ratio: float) -> dict[str, Any]:
    return {"bootstrap_training_dataset": False, _VALIDATION: validation_ratio}


class YggdrasilSource(Source):
    dtype = "float32"
    leaves_hold_means = True
    bag_advice = (
        " For YDF, pass learner= unless the forest has the default seed and sampling. The bags of "
        "honest trees and of RANDOM_LOCAL_IMPUTATION cannot be recovered."
    )

    def __init__(
        self, model: Any, inputs: Sequence[Input], schema: Schema, settings: dict[str, Any] | None
    ) -> None:
        self._model = model
        self._data_spec = model.data_spec()
        self._spec_columns = [index for given in inputs for index in given.spec_columns]
        self._given_settings = settings
        self.schema = schema
        self.training_rows = self._data_spec.created_num_rows

    def read_forest(self) -> Forest:
        column_of = {index: column for column, index in enumerate(self._spec_columns)}
        reader = NodeReader(self._data_spec, column_of, self.schema)
        forest = Forest.concatenate([reader.read_tree(tree) for tree in self._model.iter_trees()])
        given = self._given_settings
        self._settings = dict(
            _settings_seen_in(forest, self.training_rows) if given is None else given
        )
        self._validation_ratio = self._settings.pop(_VALIDATION, 0)
        return forest

    @property
    def _seed(self) -> int:
        return self._settings.get("random_seed", 123456) % 2**32

    def drawn_rows(self, rows: int) -> Iterable[np.ndarray]:
        trees = self._model.num_trees()
        if self._validation_ratio:
            # CART draws a float32 per row from a Mersenne Twister, as NumPy's old generator can.
            draws = np.random.RandomState(self._seed).randint(2**32, size=rows, dtype=np.uint32)
            return [np.flatnonzero(draws.astype(np.float32) / 2**32 > self._validation_ratio)]
        if not self._settings.get("bootstrap_training_dataset", True):
            return [np.arange(rows)] * trees
        settings = self._settings | {"num_trees": trees}
        learner = ydf.RandomForestLearner(label="y", task=ydf.Task.REGRESSION, **settings)
        draw = learner.in_bag_example_indices
        return (np.array(draw(num_examples=rows, tree_idx=tree)) for tree in range(trees))

    @functools.cached_property
    def _encoded_spec(self) -> Any:
        """The model's data spec, restated for the encoded matrix and a label."""
        spec = type(self._data_spec)()
        for place, index in enumerate([*self._spec_columns, self._model.label_col_idx()]):
            column = spec.columns.add()
            column.CopyFrom(self._data_spec.columns[index])
            column.name = f"c{place}"
            column.ClearField("is_unstacked")
            column.ClearField("dtype")
            if _enum_name(column, "type") == "CATEGORICAL":
                column.categorical.ClearField("items")
                column.categorical.is_already_integerized = True
            elif _enum_name(column, "type") == "BOOLEAN":
                # As a number, which unlike a NumPy boolean can be missing.
                counts = column.boolean
                column.numerical.mean = counts.count_true >= counts.count_false
                column.type = "NUMERICAL"
        spec.columns[-1].name = "y"
        return spec

    @contextlib.contextmanager
    def quiet(self) -> Iterator[None]:
        # Once for all threads: the level is global, and train(verbose=0) would race to restore it.
        level = ydf.verbose(0)
        try:
            yield
        finally:
            ydf.verbose(level)

    def train_tree(
        self,
        tree: int,
        x: np.ndarray,
        y: np.ndarray,
        draws: np.ndarray,
        weights: np.ndarray | None,
    ) -> Forest:
        # Repeats and not weights, since min_examples counts rows.
        drawn = np.repeat(np.arange(len(x)), draws)
        data = {"y": y[drawn, 0].astype(np.float32)}
        for place, categories in enumerate(self.schema.column_categories):
            values = x[drawn, place]
            if categories:
                values = (values - CATEGORY_BASE).astype(np.int32)
                values[values == categories.missing_code] = -1
            data[f"c{place}"] = values
        spec = type(self._data_spec)()
        spec.CopyFrom(self._encoded_spec)
        if weights is not None:
            spec.columns.add(name="w", type="NUMERICAL")
            data["w"] = weights[drawn].astype(np.float32)
        seed = (self._seed + tree) % 2**31
        model = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.REGRESSION,
            weights=None if weights is None else "w",
            data_spec=spec,
            **self._settings | _ONE_TREE | {"random_seed": seed},
        ).train(data)
        same_place = {place: place for place in range(self.schema.num_columns)}
        return NodeReader(spec, same_place, self.schema).read_tree(model.get_tree(0))


def _settings_seen_in(forest: Forest, training_rows: int) -> dict[str, Any]:
    """YDF does not keep its settings in the model, so read off what the trees show."""
    depth, level = 0, forest.roots
    while len(level):
        children = forest.children[level].ravel()
        depth, level = depth + 1, children[children >= 0]
    settings: dict[str, Any] = {"max_depth": depth}
    weights = forest.leaf_weights
    if weights.min() >= 1 and np.array_equal(weights, weights.round()):
        settings["min_examples"] = int(weights.min())
    if forest.projections:
        settings["split_axis"] = "SPARSE_OBLIQUE"
    if len(forest.roots) == 1:
        settings["num_candidate_attributes"] = -1
        if weights.sum() != training_rows:  # A bootstrap would have drawn that many.
            settings |= _cart_settings(0.1)
    return settings


def from_ydf(model: Any, learner: Any) -> YggdrasilSource:
    check_supported(model)
    spec = model.data_spec()
    if model.metadata().framework == "TF Keras":
        raise ValueError(
            "model was converted from TF-DF, which drops any preprocessing without a trace. Pass "
            "the TF-DF model's directory instead."
        )
    used = set(model.input_features_col_idxs())
    inputs = []
    for group in spec.unstackeds:
        members = range(group.begin_column_idx, group.begin_column_idx + group.size)
        if used.intersection(members):
            inputs.append(Input(group.original_name, group.size, members))
            used.difference_update(members)
    inputs += [Input(spec.columns[index].name, None, [index]) for index in used]
    inputs.sort(key=lambda given: given.spec_columns[0])
    schema = Schema(read_features(spec, inputs), label=model.label())
    return YggdrasilSource(model, inputs, schema, learner_settings(learner))
