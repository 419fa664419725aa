"""Reads, from a saved TF-DF model's graph, how its inputs reach its trees.

The trees know nothing of preprocessing, so only the graph can show that there is none. Whatever
is not recognised here is refused.
"""

from collections.abc import Mapping
from typing import NamedTuple, NoReturn

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2, struct_pb2


class Origin(NamedTuple):
    """Where one column of the trees comes from."""

    name: str | None  # None where the model takes a single tensor.
    width: int | None
    position: int
    integer_offset: int


def _refuse(what: str) -> NoReturn:
    raise ValueError(
        f"model has {what}, which the layer cannot reproduce. Train on features that are already "
        "prepared and put those steps around the layer, or pass model.call_get_leaves(x) to "
        "LeafVariance."
    )


class _Function:
    def __init__(self, graph: meta_graph_pb2.MetaGraphDef, attribute: str) -> None:
        objects = graph.object_graph_def
        children = {child.local_name: child.node_id for child in objects.nodes[0].children}
        if attribute not in children:
            raise ValueError(
                "model must be a trained TF-DF model itself, not one that contains it."
            )
        # The first trace is that of training. Later ones may have extra columns.
        traces = objects.nodes[children[attribute]].function.concrete_functions
        self.signature = objects.concrete_functions[traces[0]]
        library = {f.signature.name: f for f in graph.graph_def.library.function}
        self.body = library[traces[0]]
        self.nodes = {node.name: node for node in self.body.node_def}
        self.results = [self.body.ret[arg.name] for arg in self.body.signature.output_arg]

    def producer(self, tensor: str) -> NodeDef:
        """The node that makes a tensor, past any Identity."""
        if ":" not in tensor:
            return NodeDef(name=tensor, op="Argument")
        node = self.nodes[tensor.partition(":")[0]]
        return self.producer(node.input[0]) if node.op == "Identity" else node

    def constant(self, tensor: str) -> list[int] | None:
        node = self.producer(tensor)
        is_constant = node.op == "Const"
        return tf.make_ndarray(node.attr["value"].tensor).ravel().tolist() if is_constant else None

    def callee_is(self, node: NodeDef, attribute: str) -> bool:
        return "f" in node.attr and attribute in node.attr["f"].func.name


def _flat_specs(
    structure: struct_pb2.StructuredValue,
) -> Mapping[str | None, struct_pb2.TensorSpecProto]:
    """The tensors of a structure by name, in the order of the function's arguments."""
    kind = structure.WhichOneof("kind")
    if kind == "dict_value":
        values = dict(sorted(structure.dict_value.fields.items()))
    elif kind in ("list_value", "tuple_value"):
        values = {str(i): value for i, value in enumerate(getattr(structure, kind).values)}
    else:
        values = {None: structure}
    if not all(value.HasField("tensor_spec_value") for value in values.values()):
        _refuse("sparse, ragged or nested inputs and the steps that prepare them")
    return {name: value.tensor_spec_value for name, value in values.items()}


def _trace_column(function: _Function, tensor: str, inputs: Mapping[str, tuple]) -> Origin:
    """Follows the only steps that TF-DF itself takes: cast, add the offset, pick a column."""
    node, index = function.producer(tensor), 0
    offset: list[int] | None = [0]
    if node.op == "StridedSlice":
        begin, _, strides = map(function.constant, node.input[1:])
        masks = [node.attr[f"{m}_mask"].i for m in ("begin", "end", "shrink_axis", "ellipsis")]
        if begin is None or strides != [1, 1] or masks != [1, 1, 2, 0]:
            _refuse("preprocessing")
        node, index = function.producer(node.input[0]), begin[1]
    if node.op == "AddV2" and node.attr["T"].type == tf.int32:
        node, offset = function.producer(node.input[0]), function.constant(node.input[1])
    if node.op == "Cast":
        keeps_values = node.attr["DstT"].type == tf.float32 or (
            node.attr["DstT"].type == tf.int32 and tf.as_dtype(node.attr["SrcT"].type).is_integer
        )
        node = function.producer(node.input[0]) if keeps_values else node
    if node.op != "Argument" or node.name not in inputs or offset not in ([0], [1]) or index < 0:
        _refuse("preprocessing")
    name, spec = inputs[node.name]
    width = spec.shape.dim[1].size if len(spec.shape.dim) == 2 else None
    return Origin(name, width, index, int(offset == [1]))


def trace_columns(saved_model: bytes) -> dict[str, Origin]:
    """Maps the names of the trees' columns to the model's inputs."""
    graph = saved_model_pb2.SavedModel.FromString(saved_model).meta_graphs[0]
    call = _Function(graph, "call")
    if not all(call.callee_is(call.producer(r), "_finalize_predictions") for r in call.results):
        _refuse("postprocessing")

    prepare = _Function(graph, "_build_normalized_inputs")
    positional = prepare.signature.canonicalized_input_signature.tuple_value.values[0]
    specs = _flat_specs(positional.tuple_value.values[0])
    arguments = (argument.name for argument in prepare.body.signature.input_arg)
    inputs = dict(zip(arguments, specs.items(), strict=False))
    names = map(str, _flat_specs(prepare.signature.output_signature))
    return {
        name: _trace_column(prepare, result, inputs)
        for name, result in zip(names, prepare.results, strict=True)
    }
