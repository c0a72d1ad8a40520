// Operations on one hardware vector register of SSE2, AVX2, AVX-512 or NEON, from which vec.h
// builds Vec. They use the vector extensions of GCC and Clang. Intrinsics appear only where the
// extensions lack an operation, or where GCC would compile it lane by lane.
#pragma once

#ifdef __SSE2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <utility>

#include "simd/convert.h"

#ifdef __AVX512F__
#define DIMWISE_REGISTER_BYTES 64
#define DIMWISE_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define DIMWISE_REGISTER_BYTES 32
#define DIMWISE_X86(name) _mm256_##name
#elif defined(__SSE2__)
#define DIMWISE_REGISTER_BYTES 16
#define DIMWISE_X86(name) _mm_##name
#else
#define DIMWISE_REGISTER_BYTES 16
#endif

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kRegisterBytes = DIMWISE_REGISTER_BYTES;

template <class T, int N>
struct NativeVector {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kRegisterBytes / sizeof(T)>
using Native = typename NativeVector<T, N>::Type;

// read_packed() and write_packed() access memory with no requirement on its alignment or type.
template <class Packed>
DIMWISE_INLINE Packed read_packed(const void* from) {
  Packed packed;
  memcpy(&packed, from, sizeof packed);
  return packed;
}

template <class Packed>
DIMWISE_INLINE void write_packed(void* to, Packed packed) {
  memcpy(to, &packed, sizeof packed);
}

template <class Part, int... I>
DIMWISE_INLINE auto concatenate(Part a, Part b, std::integer_sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(a, b, I...);
}

// Loads `Bytes` from `low` and as many from `high` into one register. Without the intrinsics, GCC
// would load both halves and then shuffle them.
template <int Bytes, class T>
DIMWISE_INLINE auto read_two([[maybe_unused]] const T* low, [[maybe_unused]] const T* high) {
  static_assert(2 * Bytes <= kRegisterBytes);
  using Both [[maybe_unused]] = Native<T, 2 * Bytes / sizeof(T)>;
#ifdef __AVX512F__
  if constexpr (Bytes == 32) {
    return (Both)_mm512_inserti64x4(_mm512_castsi256_si512(read_packed<__m256i>(low)),
                                    read_packed<__m256i>(high), 1);
  }
#endif
#ifdef __AVX2__
  if constexpr (Bytes == 16) {
    return (Both)_mm256_inserti128_si256(_mm256_castsi128_si256(read_packed<__m128i>(low)),
                                         read_packed<__m128i>(high), 1);
  }
#endif
}

namespace native {

using Doubles = Native<double>;
using Floats = Native<float>;
using Mask = Native<int64_t>;  // all ones or all zeros in each lane

// Takes a where the mask is set, and b elsewhere. The lanes may have 4 or 8 bytes.
template <class Bits>
DIMWISE_INLINE Bits select(Bits mask, Bits a, Bits b) {
#if DIMWISE_REGISTER_BYTES == 64
  return mask ? a : b;
#elif DIMWISE_REGISTER_BYTES == 32
  return (Bits)_mm256_blendv_ps((Floats)b, (Floats)a, (Floats)mask);
#else
  return (a & mask) | (b & ~mask);
#endif
}

// Returns an integer whose bit i is the top bit of lane i.
DIMWISE_INLINE int lanes_set(Mask mask) {
#ifdef __AVX512F__
  return _mm512_movepi64_mask((__m512i)mask);
#elif defined(DIMWISE_X86)
  return DIMWISE_X86(movemask_pd)((Doubles)mask);
#else
  return int(mask[0] < 0) | int(mask[1] < 0) << 1;
#endif
}

DIMWISE_INLINE int lanes_set(Native<int32_t> mask) {
#ifdef __AVX512F__
  return _mm512_movepi32_mask((__m512i)mask);
#elif defined(DIMWISE_X86)
  return DIMWISE_X86(movemask_ps)((Floats)mask);
#else
  return int(vaddvq_u32((uint32x4_t)(mask & Native<int32_t>{1, 2, 4, 8})));
#endif
}

#ifdef DIMWISE_X86
DIMWISE_INLINE Doubles max(Doubles a, Doubles b) { return DIMWISE_X86(max_pd)(a, b); }
DIMWISE_INLINE Doubles min(Doubles a, Doubles b) { return DIMWISE_X86(min_pd)(a, b); }
DIMWISE_INLINE Floats max(Floats a, Floats b) { return DIMWISE_X86(max_ps)(a, b); }
DIMWISE_INLINE Floats min(Floats a, Floats b) { return DIMWISE_X86(min_ps)(a, b); }
DIMWISE_INLINE Doubles sqrt(Doubles x) { return DIMWISE_X86(sqrt_pd)(x); }
#else
template <class Reals>
DIMWISE_INLINE Reals max(Reals a, Reals b) {
  return a > b ? a : b;
}
template <class Reals>
DIMWISE_INLINE Reals min(Reals a, Reals b) {
  return a < b ? a : b;
}
DIMWISE_INLINE Doubles sqrt(Doubles x) { return vsqrtq_f64(x); }
#endif

DIMWISE_INLINE Doubles mul_add(Doubles a, Doubles b, Doubles c) {
#ifdef __FMA__
  return DIMWISE_X86(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

DIMWISE_INLINE Floats mul_add(Floats a, Floats b, Floats c) {
#ifdef __FMA__
  return DIMWISE_X86(fmadd_ps)(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// Only x86 uses non-temporal stores, which need a fence at the end. Arm's cores detect a stream of
// ordinary stores by themselves.
#ifdef DIMWISE_X86
inline constexpr bool kStreams = true;
DIMWISE_INLINE void finish_streaming() { _mm_sfence(); }
#else
inline constexpr bool kStreams = false;
DIMWISE_INLINE void finish_streaming() {}
#endif

// Stores a whole or half register of floats, bypassing the cache. `to` must be aligned to their
// size.
template <class Some>
DIMWISE_INLINE void stream(void* to, Some floats) {
#ifdef DIMWISE_X86
  if constexpr (sizeof floats == 8) _mm_stream_si64(static_cast<long long*>(to), (long long)floats);
  if constexpr (sizeof floats == 16) _mm_stream_ps(static_cast<float*>(to), floats);
  if constexpr (sizeof floats == 32) _mm256_stream_ps(static_cast<float*>(to), floats);
  if constexpr (sizeof floats == 64) _mm512_stream_ps(static_cast<float*>(to), floats);
#else
  write_packed(to, floats);
#endif
}

DIMWISE_INLINE Doubles widen(Native<float, kRegisterBytes / 8> floats) {
#ifdef __AVX2__
  return DIMWISE_X86(cvtps_pd)(floats);
#else
  return __builtin_convertvector(floats, Doubles);
#endif
}

// Loads narrower integers, and extends them to fill a register of int32 or int64.
template <class To, class T>
DIMWISE_INLINE Native<To> load_integers(const T* from) {
  constexpr int kLanes = kRegisterBytes / sizeof(To);
#ifdef __AVX2__
  const auto bits = [&] {
    constexpr int kBytes = kLanes * sizeof(T);
    if constexpr (kBytes == 4)
      return _mm_cvtsi32_si128(read_packed<int>(from));
    else if constexpr (kBytes == 8)
      return _mm_loadu_si64(from);
    else
      return read_packed<Native<long long, kBytes / 8>>(from);
  }();
#define DIMWISE_WIDEN(Narrow, Wide, name)                              \
  if constexpr (std::is_same_v<T, Narrow> && std::is_same_v<To, Wide>) \
  return (Native<To>)DIMWISE_X86(name)(bits)
  DIMWISE_WIDEN(uint8_t, int32_t, cvtepu8_epi32);
  DIMWISE_WIDEN(int8_t, int32_t, cvtepi8_epi32);
  DIMWISE_WIDEN(uint16_t, int32_t, cvtepu16_epi32);
  DIMWISE_WIDEN(int16_t, int32_t, cvtepi16_epi32);
  DIMWISE_WIDEN(uint8_t, int64_t, cvtepu8_epi64);
  DIMWISE_WIDEN(int8_t, int64_t, cvtepi8_epi64);
  DIMWISE_WIDEN(uint16_t, int64_t, cvtepu16_epi64);
  DIMWISE_WIDEN(uint32_t, int64_t, cvtepu32_epi64);
  DIMWISE_WIDEN(int16_t, int64_t, cvtepi16_epi64);
  DIMWISE_WIDEN(int32_t, int64_t, cvtepi32_epi64);
#undef DIMWISE_WIDEN
#else
  return __builtin_convertvector(read_packed<Native<T, kLanes>>(from), Native<To>);
#endif
}

// Loads N elements of float32, float16 or bfloat16 as floats. A bfloat16 is the upper half of a
// float's bits, so it only needs shifting.
template <int N, class T>
DIMWISE_INLINE Native<float, N> load_floats(const T* from) {
  using Some = Native<float, N>;
  if constexpr (std::is_same_v<T, float>) {
    return read_packed<Some>(from);
#ifdef __AVX2__
  } else if constexpr (N == 4) {
    const __m128i bits = _mm_loadu_si64(from);
    if constexpr (std::is_same_v<T, Half>) return _mm_cvtph_ps(bits);
    return (Some)_mm_unpacklo_epi16(_mm_setzero_si128(), bits);
  } else if constexpr (N == 8) {
    const auto bits = read_packed<__m128i>(from);
    if constexpr (std::is_same_v<T, Half>) return _mm256_cvtph_ps(bits);
    return (Some)_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16);
#endif
#ifdef __AVX512F__
  } else if constexpr (N == 16) {
    const auto bits = read_packed<__m256i>(from);
    if constexpr (std::is_same_v<T, Half>) return _mm512_cvtph_ps(bits);
    return (Some)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16);
#endif
  } else {
    Some floats{};
    DIMWISE_UNROLL
    for (int i = 0; i < N; ++i) floats[i] = to_float(from[i]);
    return floats;
  }
}

template <int N, class T>
DIMWISE_INLINE void store_floats(T* to, Native<float, N> floats) {
  if constexpr (std::is_same_v<T, float>) {
    write_packed(to, floats);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    using Bits = Native<uint32_t, N>;
    // A NaN lane's mask shifts down to 0x7fff, which keeps it a NaN whatever the rounding gave.
    const Bits bits = round_to_bfloat16((Bits)floats) | (Bits)is_nan(floats) >> 17;
    write_packed(to, __builtin_convertvector(bits, Native<uint16_t, N>));
#ifdef __AVX2__
  } else if constexpr (N == 8) {
    write_packed(to, _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
#endif
#ifdef __AVX512F__
  } else if constexpr (N == 16) {
    write_packed(to, _mm512_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
#endif
  } else {
    DIMWISE_UNROLL
    for (int i = 0; i < N; ++i) to[i] = to_half(floats[i]);
  }
}

}  // namespace native
}  // namespace dimwise::DIMWISE_TARGET
