// A hardware vector of T, with the vocabulary of math/lanes.h. Built on GCC's and Clang's vector
// extensions; intrinsics appear only where those have no word, or GCC goes lane by lane.
#pragma once

#ifdef __SSE2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "math/lanes.h"

namespace dimwise::DIMWISE_TARGET {

#ifdef __AVX512F__
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

template <class T, int N>
struct NativeVector {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kVectorBytes / sizeof(T)>
using Native = typename NativeVector<T, N>::Type;

// The outcome of comparing 8-byte lanes: all ones or all zeros in each.
struct Mask {
  Native<int64_t> bits;

  friend DIMWISE_INLINE Mask operator&(Mask a, Mask b) { return {a.bits & b.bits}; }
  friend DIMWISE_INLINE Mask operator|(Mask a, Mask b) { return {a.bits | b.bits}; }
};

template <class T>
struct Vec {
  Native<T> lanes;

  Vec() = default;
  DIMWISE_INLINE Vec(T x) : lanes(x - Native<T>{}) {}  // subtracting 0 keeps -0
  DIMWISE_INLINE static Vec of(Native<T> lanes) {
    Vec v;
    v.lanes = lanes;
    return v;
  }

  friend DIMWISE_INLINE Vec operator-(Vec a) { return of(-a.lanes); }
  friend DIMWISE_INLINE Vec operator<<(Vec a, int bits) { return of(a.lanes << bits); }
  friend DIMWISE_INLINE Vec operator>>(Vec a, int bits) { return of(a.lanes >> bits); }

#define DIMWISE_ARITHMETIC(op) \
  friend DIMWISE_INLINE Vec operator op(Vec a, Vec b) { return of(a.lanes op b.lanes); }
#define DIMWISE_COMPARISON(op)                            \
  friend DIMWISE_INLINE Mask operator op(Vec a, Vec b) {  \
    return {(Native<int64_t>)(a.lanes op b.lanes)};       \
  }
  DIMWISE_ARITHMETIC(+)
  DIMWISE_ARITHMETIC(-)
  DIMWISE_ARITHMETIC(*)
  DIMWISE_ARITHMETIC(/)
  DIMWISE_ARITHMETIC(&)
  DIMWISE_ARITHMETIC(|)
  DIMWISE_ARITHMETIC(^)
  DIMWISE_COMPARISON(<)
  DIMWISE_COMPARISON(<=)
  DIMWISE_COMPARISON(>)
  DIMWISE_COMPARISON(>=)
  DIMWISE_COMPARISON(==)
  DIMWISE_COMPARISON(!=)
#undef DIMWISE_ARITHMETIC
#undef DIMWISE_COMPARISON
};

template <class T, class U>
struct Rebind<Vec<T>, U> {
  using Type = Vec<U>;
};

// The widest form of a lane type, and how many lanes a type has.
template <class Lane>
using Widest = std::conditional_t<is_complex<Lane>, Lane, Vec<Lane>>;
template <class V>
inline constexpr int width_of = 1;
template <class T>
inline constexpr int width_of<Vec<T>> = kVectorBytes / sizeof(T);

using Doubles = Vec<double>;

DIMWISE_INLINE Vec<uint64_t> to_bits(Doubles x) {
  return Vec<uint64_t>::of((Native<uint64_t>)x.lanes);
}
DIMWISE_INLINE Doubles from_bits(Vec<uint64_t> x) { return Doubles::of((Native<double>)x.lanes); }
DIMWISE_INLINE Doubles abs(Doubles x) { return from_bits(to_bits(x) & INT64_MAX); }

template <class T>
DIMWISE_INLINE Vec<T> select(Mask mask, const Vec<T>& a, const Vec<T>& b) {
#ifdef __AVX512F__
  return Vec<T>::of(mask.bits ? a.lanes : b.lanes);
#elif defined(__AVX2__)
  return Vec<T>::of(
      (Native<T>)_mm256_blendv_pd((__m256d)b.lanes, (__m256d)a.lanes, (__m256d)mask.bits));
#else
  using Bits = Native<int64_t>;
  return Vec<T>::of((Native<T>)(((Bits)a.lanes & mask.bits) | ((Bits)b.lanes & ~mask.bits)));
#endif
}

#ifdef __AVX512F__
#define DIMWISE_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define DIMWISE_X86(name) _mm256_##name
#elif defined(__SSE2__)
#define DIMWISE_X86(name) _mm_##name
#endif

DIMWISE_INLINE bool any(Mask mask) {
#ifdef __AVX512F__
  return _mm512_movepi64_mask((__m512i)mask.bits) != 0;
#elif defined(DIMWISE_X86)
  return DIMWISE_X86(movemask_pd)((Native<double>)mask.bits) != 0;
#else
  return (mask.bits[0] | mask.bits[1]) != 0;
#endif
}

#ifdef DIMWISE_X86
DIMWISE_INLINE Doubles max(Doubles a, Doubles b) {
  return Doubles::of(DIMWISE_X86(max_pd)(a.lanes, b.lanes));
}
DIMWISE_INLINE Doubles min(Doubles a, Doubles b) {
  return Doubles::of(DIMWISE_X86(min_pd)(a.lanes, b.lanes));
}
DIMWISE_INLINE Doubles sqrt(Doubles x) { return Doubles::of(DIMWISE_X86(sqrt_pd)(x.lanes)); }
#else
DIMWISE_INLINE Doubles sqrt(Doubles x) { return Doubles::of(vsqrtq_f64(x.lanes)); }
#endif

DIMWISE_INLINE Doubles mul_add(Doubles a, Doubles b, Doubles c) {
#ifdef __FMA__
  return Doubles::of(DIMWISE_X86(fmadd_pd)(a.lanes, b.lanes, c.lanes));
#elif defined(__aarch64__)
  return Doubles::of(vfmaq_f64(c.lanes, a.lanes, b.lanes));
#else
  return a * b + c;
#endif
}

// Calls f.template operator()<V>(j) for lanes [0, count): vectors while they fit, then scalars.
template <class Lane, class F>
DIMWISE_INLINE void for_lanes(int64_t count, const F& f) {
  constexpr int kWidth = width_of<Widest<Lane>>;
  int64_t j = 0;
  for (; j + kWidth <= count; j += kWidth) f.template operator()<Widest<Lane>>(j);
  if constexpr (kWidth > 1) {
    for (; j < count; ++j) f.template operator()<Lane>(j);
  }
}

}  // namespace dimwise::DIMWISE_TARGET
