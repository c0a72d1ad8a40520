// The vocabulary of all the arithmetic, for one lane. An algorithm is a template over its lane type
// V: a scalar on CUDA and for a CPU loop's leftovers, or the CPU's Vec, which has the same
// vocabulary.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "simd/dtype.h"

#ifdef __CUDACC__
#define DIMWISE_INLINE __host__ __device__ __forceinline__
#define DIMWISE_OUTLINE __host__ __device__ __attribute__((noinline))
#define DIMWISE_UNROLL _Pragma("unroll")
#define DIMWISE_NO_UNROLL _Pragma("unroll 1")
#elif !defined(DIMWISE_INLINE)
// GCC's `flatten` stops at an always_inline function, and leaves the lambdas inside it as calls.
#if defined(DIMWISE_ALL_FLATTENED) && !defined(__clang__)
#define DIMWISE_INLINE inline
#else
#define DIMWISE_INLINE inline __attribute__((always_inline))
#endif
#define DIMWISE_OUTLINE __attribute__((noinline))
#define DIMWISE_UNROLL _Pragma("GCC unroll 16")
#define DIMWISE_NO_UNROLL  // only nvcc needs telling
#endif

// DIMWISE_TARGET names the build: baseline, avx2, avx512 or cuda. Each has a namespace of its own,
// or the linker could hand one build's copy of an inline function to another.
namespace dimwise::DIMWISE_TARGET {

// A GPU may have little float64 arithmetic, and its float32 results are allowed a few more ulps.
#ifdef DIMWISE_GPU
inline constexpr bool kOnGpu = true;
#else
inline constexpr bool kOnGpu = false;
#endif
// Whether short runs of T are worked on in float32.
template <class T>
inline constexpr bool has_narrow_runs = kOnGpu && is_one_of<T, Half, BFloat16, float>;

inline constexpr double kInfinity = __builtin_huge_val();
inline constexpr double kNan = __builtin_nan("");

// The lanes of V, holding U instead.
template <class V, class U>
struct Rebind {
  using Type = U;
  using Lane = V;
};
template <class V, class U>
using Like = typename Rebind<V, U>::Type;
template <class V>
using LaneOf = typename Rebind<V, V>::Lane;

// The type that arithmetic on elements of type T is done in. Unsigned, since integers wrap.
template <class T>
using ComputeType = std::conditional_t<is_complex<T>, Complex<double>,
                                       std::conditional_t<is_real<T>, double, uint64_t>>;

template <class To, class From>
DIMWISE_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class V>
DIMWISE_INLINE V select(bool mask, const V& a, const V& b) {
  return mask ? a : b;
}
// x or 0, which is cheaper than select.
template <class V>
DIMWISE_INLINE V keep_if(bool mask, const V& x) {
  return mask ? x : V{};
}
template <class V>
DIMWISE_INLINE V zero_if(bool mask, const V& x) {
  return mask ? V{} : x;
}
DIMWISE_INLINE bool any(bool mask) { return mask; }
DIMWISE_INLINE bool all(bool mask) { return mask; }

DIMWISE_INLINE double abs(double x) { return ::fabs(x); }
DIMWISE_INLINE float abs(float x) { return ::fabsf(x); }
DIMWISE_INLINE double sqrt(double x) { return ::sqrt(x); }
DIMWISE_INLINE uint64_t to_bits(double x) { return bit_cast<uint64_t>(x); }
DIMWISE_INLINE double from_bits(uint64_t bits) { return bit_cast<double>(bits); }
DIMWISE_INLINE uint32_t to_bits(float x) { return bit_cast<uint32_t>(x); }
DIMWISE_INLINE float from_bits(uint32_t bits) { return bit_cast<float>(bits); }
DIMWISE_INLINE float narrowed(double x) { return float(x); }
DIMWISE_INLINE double widened(float x, int /*step*/) { return x; }

// Fused where the hardware can. The compiler never fuses by itself, so that a lane gets the same
// bits from a vector as from a scalar.
template <class T>
  requires std::is_floating_point_v<T>
DIMWISE_INLINE T mul_add(T a, T b, T c) {
#if defined(__FMA__) || defined(__aarch64__) || defined(__CUDA_ARCH__)
  return std::fma(a, b, c);
#else
  return a * b + c;
#endif
}

// a + b, for a loop that already keeps the adders busy: on x86 they do the conversions too.
template <class V>
DIMWISE_INLINE V add_on_multiplier(const V& a, const V& b) {
  return a + b;
}

// Like x86's instructions, these return b when either is NaN.
template <class V>
DIMWISE_INLINE V max(const V& a, const V& b) {
  return select(a > b, a, b);
}
template <class V>
DIMWISE_INLINE V min(const V& a, const V& b) {
  return select(a < b, a, b);
}
// The same for a `b` that is not NaN, except that +0 may count as above -0. A GPU's own instruction
// does that, and saves a comparison.
template <class V>
DIMWISE_INLINE V max_of_numbers(const V& a, const V& b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<V, float>) return ::fmaxf(a, b);
#endif
  return max(a, b);
}
template <class V>
DIMWISE_INLINE V min_of_numbers(const V& a, const V& b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<V, float>) return ::fminf(a, b);
#endif
  return min(a, b);
}
template <class V>
DIMWISE_INLINE V clamp(const V& x, const V& low, const V& high) {
  return min(high, max(low, x));
}

template <class V>
DIMWISE_INLINE auto is_nan(const V& x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}
template <class V>
DIMWISE_INLINE auto is_zero(const V& x) {
  return x == V(0);
}
template <class V>
DIMWISE_INLINE auto is_finite(const V& x) {
  return abs(x) < V(kInfinity);
}

}  // namespace dimwise::DIMWISE_TARGET
