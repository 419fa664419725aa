#include "cc/api/interpreter.h"

#include <algorithm>
#include <cmath>

#include "cc/core/error.h"
#include "cc/core/portability.h"

namespace tfv {
namespace {

constexpr int64_t kMaxRegisters = 1 << 22;
constexpr int kBlockRows = 64;  // Repays decoding an instruction, and stays in the cache.

void RequireBelow(int64_t index, int64_t end) {
  Require(0 <= index && index < end, "program is damaged: ", index, " is not below ", end, ".");
}

struct Block {
  const TfvProgram& program;
  const std::vector<Column>& sums;
  const EncodedRows& x;
  int64_t first_row;
  int rows;
  double* registers;
  double* out;
  int64_t out_stride;
};

template <class Float>
TFV_SHARED void LoadColumn(const void* from, int64_t first, int64_t stride, int rows, double* to) {
  for (int row = 0; row < rows; ++row)
    to[row] = static_cast<const Float*>(from)[first + row * stride];
}

// `kRows` is the block's number of rows, or 0 for any.
template <int kRows>
TFV_SHARED void RunBlock(const Block& block) {
  const int rows = kRows ? kRows : block.rows;
  const auto* step = static_cast<const TfvInstruction*>(block.program.instructions.data);
  for (const auto* const end = step + block.program.instructions.rows; step < end; ++step) {
    const auto at = [&](int64_t number) { return block.registers + number * rows; };
    double* const result = at(step->result);
    const double k = step->k;
    // A macro, since a lambda would not get the caller's vector instructions.
#define TFV_LOOP(first, second, formula)                                 \
  _Pragma("GCC ivdep") for (int row = 0; row < rows; ++row) {            \
    [[maybe_unused]] const double a = first, b = second, c = third[row]; \
    result[row] = formula;                                               \
  }
#define TFV_EACH_ROW(operation, formula)                        \
  case operation: {                                             \
    const double* third = at(step->c);                          \
    if (step->a == TFV_K) {                                     \
      const double* second = at(step->b);                       \
      TFV_LOOP(k, second[row], formula)                         \
    } else if (step->b == TFV_K) {                              \
      const double* first = at(step->a);                        \
      TFV_LOOP(first[row], k, formula)                          \
    } else {                                                    \
      const double *first = at(step->a), *second = at(step->b); \
      TFV_LOOP(first[row], second[row], formula)                \
    }                                                           \
    break;                                                      \
  }
    switch (step->operation) {
      case TFV_LOAD: {
        const auto [values, stride] = block.sums[step->a];
        LoadColumn<double>(values, block.first_row * stride, stride, rows, result);
        break;
      }
      case TFV_FEATURE: {
        const int64_t stride = block.x.columns, first = block.first_row * stride + step->a;
        if (block.x.is_float64) {
          LoadColumn<double>(block.x.x, first, stride, rows, result);
        } else {
          LoadColumn<float>(block.x.x, first, stride, rows, result);
        }
        break;
      }
      case TFV_STORE:
        std::copy_n(at(step->a), rows, block.out + step->b * block.out_stride);
        break;
        TFV_EACH_ROW(TFV_CONSTANT, k)
        TFV_EACH_ROW(TFV_ADD_SCALED, a + k * b)
        TFV_EACH_ROW(TFV_WHERE, a != 0 ? b : c)
        TFV_EACH_ROW(TFV_FLOAT32, static_cast<float>(a))
        TFV_EACH_ROW(TFV_NEXTAFTER, std::nextafterf(a, b))
        TFV_EACH_ROW(TFV_ADD, a + b)
        TFV_EACH_ROW(TFV_SUBTRACT, a - b)
        TFV_EACH_ROW(TFV_MULTIPLY, a * b)
        TFV_EACH_ROW(TFV_DIVIDE, a / b)
        TFV_EACH_ROW(TFV_MAXIMUM, (a > b) | (a != a) ? a : b)
        TFV_EACH_ROW(TFV_MINIMUM, (a < b) | (a != a) ? a : b)
        TFV_EACH_ROW(TFV_LESS, a < b ? 1.0 : 0.0)
        TFV_EACH_ROW(TFV_LESS_EQUAL, a <= b ? 1.0 : 0.0)
        TFV_EACH_ROW(TFV_ABSOLUTE, std::abs(a))
        TFV_EACH_ROW(TFV_SQRT, std::sqrt(a))
        TFV_EACH_ROW(TFV_RINT, std::rint(a))
        TFV_EACH_ROW(TFV_EXP, std::exp(a))
        TFV_EACH_ROW(TFV_EXPM1, std::expm1(a))
        TFV_EACH_ROW(TFV_LOG, std::log(a))
        TFV_EACH_ROW(TFV_LOG1P, std::log1p(a))
    }
#undef TFV_EACH_ROW
#undef TFV_LOOP
  }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) void RunBlockWithAvx2(const Block& block) { RunBlock<0>(block); }
#endif

void Run(const Block& block) {
  if (block.rows == 1) return RunBlock<1>(block);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return RunBlockWithAvx2(block);
#endif
  RunBlock<0>(block);
}

}  // namespace

void CheckProgram(const TfvProgram& program, int64_t sums, int64_t columns) {
  RequireBelow(program.registers, kMaxRegisters);
  const auto* steps = static_cast<const TfvInstruction*>(program.instructions.data);
  for (int64_t i = 0; i < program.instructions.rows; ++i) {
    const auto [operation, result, a, b, c, k] = steps[i];
    RequireBelow(operation, TFV_LOG1P + 1);
    RequireBelow(result, program.registers);
    const bool takes_k = operation >= TFV_ADD;
    const int64_t of_a = operation == TFV_LOAD      ? sums
                         : operation == TFV_FEATURE ? columns
                                                    : program.registers;
    if (!takes_k || a != TFV_K) RequireBelow(a, of_a);
    const int64_t of_b = operation == TFV_STORE ? program.outputs : program.registers;
    if (!takes_k || a == TFV_K || b != TFV_K) RequireBelow(b, of_b);
    RequireBelow(c, program.registers);
  }
}

void Interpret(const TfvProgram& program, const std::vector<Column>& sums, const EncodedRows& x,
               double* out, int64_t out_stride) {
  const int64_t rows = x.rows, most = std::min<int64_t>(rows, kBlockRows);
  std::vector<double> registers(program.registers * most);
  for (int64_t first = 0; first < rows; first += most) {
    const int count = std::min(most, rows - first);
    Run({program, sums, x, first, count, registers.data(), out + first, out_stride});
  }
}

}  // namespace tfv
