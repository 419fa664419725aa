// The C API of the walk, which needs no TensorFlow. The package `forest_var` calls it.
//
// All functions may be called from many threads at once, and after a fork. Arrays are contiguous,
// and hold as many elements as their sizes say. Their contents are not trusted: damage gives an
// error or wrong numbers, but no access outside them. docs/format.md specifies the arrays.
#ifndef TFV_API_FOREST_VAR_H_
#define TFV_API_FOREST_VAR_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
  TFV_OK = 0,
  TFV_BAD_ARGUMENT = 1,
  TFV_REFUSED_ROW = 2,  // A step function has the value -infinity for some row.
  TFV_OUT_OF_MEMORY = 3,
} TfvStatus;

// A vector has one column.
typedef struct {
  const void* data;
  int64_t rows, columns;
} TfvArray;

typedef struct {
  TfvArray forest;       // uint32
  TfvArray step_layout;  // int64. With no rows, the trees read x itself, which is then float32.
  TfvArray step_edges;   // int64
  TfvArray step_values;  // float32
  int64_t columns;       // Of x.
  int64_t is_float64;    // Otherwise x is float32.
  int64_t threads;       // 0 for one for each CPU.
} TfvTrees;

// What to sum up over each row's trees, and what to compute from the sums.
typedef struct {
  TfvArray leaf_table;  // float64: a prediction and a variance for each target, then other pairs
  int64_t targets;
  TfvArray tree_ranges;   // int64: the first tree and the end of each range to sum up
  TfvArray instructions;  // TfvInstruction
  int64_t registers;
  int64_t outputs;
  int64_t further_columns;  // Of x, after those that `TfvTrees` reads.
  // Trees that read all of x, rounded to float32. They are summed up as for one target.
  TfvArray noise_forest, noise_table, noise_ranges;
} TfvProgram;

// Below, a, b and c are the registers that an instruction names, and k is its constant.
typedef enum {
  // Sum number a. Each range of trees has the means, within variances, between variances and
  // variances of all targets, and then the means of the table's other columns. The ranges of
  // noise trees follow.
  TFV_LOAD,
  TFV_FEATURE,  // Column number a of x.
  TFV_STORE,    // a becomes output number b.
  TFV_CONSTANT,
  TFV_ADD_SCALED,  // a + k * b
  TFV_WHERE,       // a ? b : c
  TFV_FLOAT32,     // a, rounded to float32
  TFV_NEXTAFTER,   // The float32 next to a, in the direction of b.
  // The rest are as NumPy's functions of these names. Either a or b may be TFV_K.
  TFV_ADD,
  TFV_SUBTRACT,
  TFV_MULTIPLY,
  TFV_DIVIDE,
  TFV_MAXIMUM,
  TFV_MINIMUM,
  TFV_LESS,
  TFV_LESS_EQUAL,
  TFV_ABSOLUTE,
  TFV_SQRT,
  TFV_RINT,
  TFV_EXP,
  TFV_EXPM1,
  TFV_LOG,
  TFV_LOG1P,
} TfvOperation;

enum { TFV_K = -1 };  // In place of a register, the constant.

typedef struct {
  int64_t operation, result, a, b, c;
  double k;
} TfvInstruction;

// Applies the step functions to x. `out` is [rows, step functions].
TfvStatus tfv_steps(const TfvTrees* trees, const void* x, int64_t rows, float* out);

// Takes rows that have been through any step functions. `out` is [rows, end_tree - first_tree].
TfvStatus tfv_leaves(const TfvTrees* trees, const float* stepped, int64_t rows, int64_t columns,
                     int64_t first_tree, int64_t end_tree, int32_t* out);

// Checks trees and a program, and prepares them for many calls. Their arrays must stay as they are
// until `tfv_free`.
typedef struct TfvPlan TfvPlan;
TfvStatus tfv_plan(const TfvTrees* trees, const TfvProgram* program, TfvPlan** plan);
void tfv_free(TfvPlan* plan);

// Applies the step functions, walks the trees and runs the program. `out` is [outputs, rows].
TfvStatus tfv_outputs(const TfvPlan* plan, const void* x, int64_t rows, double* out);

// Why this thread's last call failed.
const char* tfv_last_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // TFV_API_FOREST_VAR_H_
