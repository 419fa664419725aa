// Seeded ways to spoil the inputs of a valid call. Tensors keep as many bytes as their shapes
// say, since TensorFlow guarantees that much.
#ifndef TFV_TESTS_DAMAGE_H_
#define TFV_TESTS_DAMAGE_H_

#include "cc/tests/heap_call.h"
#include "cc/tests/random.h"

namespace tfv::testing {

// Spoils a valid packed forest, mostly in ways that get past the check of its header.
void DamageForest(Tensor& words, Random& random);

// Spoils a valid call's forests, values, shapes or attributes.
void DamageCall(OpCall& call, Random& random);

}  // namespace tfv::testing

#endif  // TFV_TESTS_DAMAGE_H_
