// Lets one definition serve every instruction set, and the GPU.
#ifndef TFV_CORE_PORTABILITY_H_
#define TFV_CORE_PORTABILITY_H_

// Shared functions are always inlined: an out-of-line copy compiled for AVX-512 could otherwise
// be the one that the linker keeps for every caller.
#ifdef __CUDACC__
#define TFV_SHARED __host__ __device__ __forceinline__
#else
#define TFV_SHARED inline __attribute__((always_inline))
#endif

#define TFV_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define TFV_BEGIN_TARGET(features) \
  TFV_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TFV_END_TARGET TFV_PRAGMA(clang attribute pop)
#else
#define TFV_BEGIN_TARGET(features) TFV_PRAGMA(GCC push_options) TFV_PRAGMA(GCC target(features))
#define TFV_END_TARGET TFV_PRAGMA(GCC pop_options)
#endif

#endif  // TFV_CORE_PORTABILITY_H_
