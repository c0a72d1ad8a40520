// The scalar versions of the operations that all kernels are written in: select, min, max, mul_add,
// bit casts and so on. An algorithm is a template over its lane type V. V is a scalar on CUDA and
// for the remainder of a CPU loop, and otherwise a Vec, for which vec.h has the same operations.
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
// In sources that define DIMWISE_ALL_FLATTENED, every loop is a DIMWISE_HOT_LOOP, whose `flatten`
// attribute does the inlining. GCC's `flatten` stops at an always_inline function and leaves the
// lambdas inside it as calls, so always_inline is left off there.
#if defined(DIMWISE_ALL_FLATTENED) && !defined(__clang__)
#define DIMWISE_INLINE inline
#else
#define DIMWISE_INLINE inline __attribute__((always_inline))
#endif
#define DIMWISE_OUTLINE __attribute__((noinline))
#define DIMWISE_UNROLL _Pragma("GCC unroll 16")
#define DIMWISE_NO_UNROLL  // Only nvcc has to be told.
#endif

// DIMWISE_TARGET names the build: baseline, avx2, avx512 or cuda. Each has a namespace of its own,
// or the linker could hand one build's copy of an inline function to another.
namespace dimwise::DIMWISE_TARGET {

// Some algorithms differ on a GPU, which may have little float64 throughput, and whose float32
// results are allowed a few more ulps of error.
#ifdef DIMWISE_GPU
inline constexpr bool kOnGpu = true;
#else
inline constexpr bool kOnGpu = false;
#endif
// Whether a few consecutive elements of type T are combined in float32 rather than in float64.
template <class T>
inline constexpr bool sums_runs_in_float = kOnGpu && is_one_of<T, Half, BFloat16, float>;

inline constexpr double kInfinity = __builtin_huge_val();
inline constexpr double kNan = __builtin_nan("");

// Like<V, U> has as many lanes as V, but of type U. LaneOf<V> is the type of one lane of V. The
// vector types specialise Rebind.
template <class V, class U>
struct Rebind {
  using Type = U;
  using Lane = V;
};
template <class V, class U>
using Like = typename Rebind<V, U>::Type;
template <class V>
using LaneOf = typename Rebind<V, V>::Lane;

// The type in which elements of type T are computed. Integers use an unsigned type, so that
// overflow wraps and is not undefined.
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
// keep_if() and zero_if() choose between x and 0, which on vectors is cheaper than select().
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
// These are the scalar counterparts of the conversions between Doubles and Floats in load_store.h.
DIMWISE_INLINE float narrowed(double x) { return float(x); }
DIMWISE_INLINE double widened(float x, int /*step*/) { return x; }

#if defined(__FMA__) || defined(__aarch64__) || defined(__CUDA_ARCH__)
inline constexpr bool kFusesMulAdd = true;
#else
inline constexpr bool kFusesMulAdd = false;
#endif

// Returns a b + c, fused if the hardware has the instruction. The build forbids the compiler to
// fuse anything by itself, so that a lane gets the same bits in a vector as in a scalar.
template <class T>
  requires std::is_floating_point_v<T>
DIMWISE_INLINE T mul_add(T a, T b, T c) {
  if constexpr (kFusesMulAdd) return std::fma(a, b, c);
  return a * b + c;
}

// Returns a + b. The overload in vec.h computes it as a fused b * 1 + a, which runs on the
// multipliers. That helps a loop that saturates the adders, which on x86 also do the conversions.
template <class V>
DIMWISE_INLINE V add_by_fma(const V& a, const V& b) {
  return a + b;
}

// Like x86's instructions, max() and min() return b when either argument is NaN.
template <class V>
DIMWISE_INLINE V max(const V& a, const V& b) {
  return select(a > b, a, b);
}
template <class V>
DIMWISE_INLINE V min(const V& a, const V& b) {
  return select(a < b, a, b);
}
// These are max() and min() for a `b` that is not NaN, except that +0 may count as above -0. The
// looser rule lets a GPU use its own instruction, which saves a comparison.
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
