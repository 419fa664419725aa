// The ops' signatures and shape functions, on TensorFlow's stable C API.
#include <initializer_list>

#include "cc/ops/c_handles.h"
#include "tensorflow/c/ops.h"

namespace tfv {
namespace {

using ShapeHandle = Handle<TF_ShapeHandle, TF_DeleteShapeHandle>;

// Builds output shapes from the axes of inputs. Does nothing more after a first error.
class Shapes {
 public:
  Shapes(TF_ShapeInferenceContext* context, TF_Status* status)
      : context_(context), status_(status) {
    TF_ShapeInferenceContextSetUnknownShape(context, status);
  }

  ShapeHandle AxisOfMatrix(int input, int axis) {
    ShapeHandle given(TF_NewShapeHandle()), matrix(TF_NewShapeHandle()), out(TF_NewShapeHandle());
    if (ok()) TF_ShapeInferenceContextGetInput(context_, input, given.get(), status_);
    if (ok()) TF_ShapeInferenceContextWithRank(context_, given.get(), 2, matrix.get(), status_);
    if (ok()) {
      TF_ShapeInferenceContextSubshape(context_, matrix.get(), axis, axis + 1, out.get(), status_);
    }
    return out;
  }

  ShapeHandle UnknownAxis() {
    return ShapeHandle(TF_ShapeInferenceContextVectorFromSize(context_, static_cast<size_t>(-1)));
  }

  void SetVector(int output, const ShapeHandle& axis) {
    if (ok()) TF_ShapeInferenceContextSetOutput(context_, output, axis.get(), status_);
  }

  void SetMatrix(int output, const ShapeHandle& rows, const ShapeHandle& columns) {
    const ShapeHandle both(TF_NewShapeHandle());
    if (!ok()) return;
    TF_ShapeInferenceContextConcatenateShapes(context_, rows.get(), columns.get(), both.get(),
                                              status_);
    SetVector(output, both);
  }

 private:
  bool ok() const { return TF_GetCode(status_) == TF_OK; }

  TF_ShapeInferenceContext* context_;
  TF_Status* status_;
};

void RowsByAnyShape(TF_ShapeInferenceContext* context, TF_Status* status) {
  Shapes shapes(context, status);
  shapes.SetMatrix(0, shapes.AxisOfMatrix(0, 0), shapes.UnknownAxis());
}

void VarianceShapes(TF_ShapeInferenceContext* context, TF_Status* status) {
  Shapes shapes(context, status);
  const ShapeHandle rows = shapes.AxisOfMatrix(0, 0);
  for (int output = 0; output < 4; ++output) shapes.SetVector(output, rows);
  shapes.SetMatrix(4, rows, shapes.UnknownAxis());
}

void MultiTargetVarianceShapes(TF_ShapeInferenceContext* context, TF_Status* status) {
  Shapes shapes(context, status);
  const ShapeHandle rows = shapes.AxisOfMatrix(0, 0);
  for (int output = 0; output < 5; ++output) shapes.SetMatrix(output, rows, shapes.UnknownAxis());
}

void TwoTreeShape(TF_ShapeInferenceContext* context, TF_Status* status) {
  Shapes shapes(context, status);
  shapes.SetMatrix(0, shapes.AxisOfMatrix(0, 0), shapes.AxisOfMatrix(2, 1));
}

void MomentsShapes(TF_ShapeInferenceContext* context, TF_Status* status) {
  Shapes shapes(context, status);
  const ShapeHandle leaves = shapes.UnknownAxis(), targets = shapes.AxisOfMatrix(2, 1);
  shapes.SetVector(0, leaves);
  shapes.SetMatrix(1, leaves, targets);
  shapes.SetMatrix(2, leaves, targets);
}

using Specs = std::initializer_list<const char*>;

void Define(const char* op, Specs inputs, Specs outputs, Specs attributes,
            void (*shapes)(TF_ShapeInferenceContext*, TF_Status*)) {
  TF_OpDefinitionBuilder* builder = TF_NewOpDefinitionBuilder(op);
  for (const char* spec : inputs) TF_OpDefinitionBuilderAddInput(builder, spec);
  for (const char* spec : outputs) TF_OpDefinitionBuilderAddOutput(builder, spec);
  for (const char* spec : attributes) TF_OpDefinitionBuilderAddAttr(builder, spec);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, shapes);
  const Status status;
  TF_RegisterOpDefinition(builder, status.get());
  ReportRegistration(op, status);
}

__attribute__((constructor)) void DefineOps() {
  const Specs moments = {"count: float64", "mean: float64", "deviations: float64"};
  Define("TfvLeafMoments", {"leaf_ids: Id", "num_leaves: int64", "y: float64", "weights: float64"},
         moments, {"Id: {int32, int64}"}, MomentsShapes);
  Define("TfvForestMoments",
         {"x: float32", "forest: uint32", "y: float64", "weights: float64", "tree_range: int64"},
         moments, {}, MomentsShapes);
  Define("TfvSteps", {"x: T", "layout: int64", "edges: int64", "values: float32"},
         {"stepped: float32"}, {"T: {float32, float64}"}, RowsByAnyShape);
  Define("TfvForestLeaves", {"x: float32", "forest: uint32", "tree_range: int64"},
         {"leaf_ids: int32"}, {}, RowsByAnyShape);
  Define("TfvForestTwoTree",
         {"x: float32", "forest: uint32", "mu: float64", "second_forest: uint32", "h: float64"},
         {"within: float64"}, {}, TwoTreeShape);

  // Two ops, because a shape function on the C API cannot read an integer attribute.
  const Specs inputs = {"x: float32", "forest: uint32", "leaf_table: float64"};
  const Specs outputs = {"mean: T", "within: T", "between: T", "variance: T",
                         "extra_means: float64"};
  Define("TfvForestVariance", inputs, outputs, {"T: {float32, float64}"}, VarianceShapes);
  Define("TfvMultiTargetForestVariance", inputs, outputs,
         {"T: {float32, float64}", "targets: int >= 1"}, MultiTargetVarianceShapes);
  Define("TfvTreeRangeVariance",
         {"x: float32", "forest: uint32", "leaf_table: float64", "tree_range: int64"}, outputs,
         {"T: {float32, float64}", "targets: int >= 1"}, MultiTargetVarianceShapes);
}

}  // namespace
}  // namespace tfv
