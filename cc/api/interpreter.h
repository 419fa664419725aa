// Runs the arithmetic that follows the walk. That is written in Python, which records it as a list
// of instructions: for a few rows, NumPy's own calls would take several times as long as the walk.
#ifndef TFV_API_INTERPRETER_H_
#define TFV_API_INTERPRETER_H_

#include <cstdint>
#include <vector>

#include "cc/api/forest_var.h"

namespace tfv {

// One number of each row.
struct Column {
  const double* values;
  int64_t stride;
};

struct EncodedRows {
  const void* x;
  int64_t rows, columns;
  bool is_float64;
};

// Refuses a program that could reach outside its registers, its outputs, the sums or the columns.
void CheckProgram(const TfvProgram& program, int64_t sums, int64_t columns);

// Takes a checked program. Output number i of row r goes to out[i * out_stride + r].
void Interpret(const TfvProgram& program, const std::vector<Column>& sums, const EncodedRows& x,
               double* out, int64_t out_stride);

}  // namespace tfv

#endif  // TFV_API_INTERPRETER_H_
