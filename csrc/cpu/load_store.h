// Between elements in memory and lanes in registers, converting on the way.
#pragma once

#include "cpu/vec.h"
#include "math/convert.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kCacheLine = 64;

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

template <int N, class T>
DIMWISE_INLINE Native<float, N> load_floats(const T* from) {
  using Floats = Native<float, N>;
  if constexpr (std::is_same_v<T, float>) return read_packed<Floats>(from);
#ifdef __AVX2__
  constexpr bool kHalf = std::is_same_v<T, Half>;
  if constexpr (sizeof(T) == 2 && N == 4) {
    const __m128i bits = _mm_loadu_si64(from);
    return kHalf ? _mm_cvtph_ps(bits) : (Floats)_mm_unpacklo_epi16(_mm_setzero_si128(), bits);
  } else if constexpr (sizeof(T) == 2 && N == 8) {
    const auto bits = read_packed<__m128i>(from);
    return kHalf ? _mm256_cvtph_ps(bits)
                 : (Floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16);
  } else if constexpr (sizeof(T) == 2) {
#ifdef __AVX512F__
    const auto bits = read_packed<__m256i>(from);
    return kHalf ? _mm512_cvtph_ps(bits)
                 : (Floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16);
#endif
  }
#else
  Floats floats{};
  DIMWISE_UNROLL
  for (int i = 0; i < N; ++i) floats[i] = convert<float>(from[i]);
  return floats;
#endif
}

template <int N, class T>
DIMWISE_INLINE void store_floats(T* to, Native<float, N> floats) {
  if constexpr (std::is_same_v<T, float>) {
    write_packed(to, floats);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    using Bits = Native<uint32_t, N>;
    const Bits bits = is_nan(floats) ? Bits{} + 0x7fc0 : round_to_bfloat16((Bits)floats);
#ifdef __AVX2__
    if constexpr (N == 4) return _mm_storeu_si64(to, _mm_packus_epi32((__m128i)bits, (__m128i)bits));
#endif
    write_packed(to, __builtin_convertvector(bits, Native<uint16_t, N>));
  } else {
#ifdef __AVX2__
    constexpr int kNearest = _MM_FROUND_TO_NEAREST_INT;
    if constexpr (N == 4) _mm_storeu_si64(to, _mm_cvtps_ph(floats, kNearest));
    if constexpr (N == 8) write_packed(to, _mm256_cvtps_ph(floats, kNearest));
#ifdef __AVX512F__
    if constexpr (N == 16) write_packed(to, _mm512_cvtps_ph(floats, kNearest));
#endif
#else
    DIMWISE_UNROLL
    for (int i = 0; i < N; ++i) to[i] = to_half(floats[i]);
#endif
  }
}

template <class V, class T>
DIMWISE_INLINE V load(const T* from) {
  constexpr int kWidth = width_of<V>;
  if constexpr (kWidth == 1) {
    return convert<V>(*from);
  } else if constexpr (std::is_same_v<T, Bool>) {
    return V::of((Native<uint8_t>)(read_packed<Native<uint8_t>>(from) != 0) & 1);
  } else if constexpr (kWidth * sizeof(T) == kVectorBytes) {
    return V::of(read_packed<decltype(V::lanes)>(from));
  } else if constexpr (std::is_same_v<V, Vec<float>>) {
    return V::of(load_floats<kWidth>(from));
  } else {
#ifdef __AVX2__
    return V::of(DIMWISE_X86(cvtps_pd)(load_floats<kWidth>(from)));
#else
    return V::of(__builtin_convertvector(load_floats<kWidth>(from), Native<double>));
#endif
  }
}

template <class V, class T>
DIMWISE_INLINE void store(T* to, const V& x) {
  constexpr int kWidth = width_of<V>;
  if constexpr (kWidth == 1) {
    *to = convert<T>(x);
  } else if constexpr (kWidth * sizeof(T) == kVectorBytes) {
    write_packed(to, x.lanes);
  } else {
    store_floats<kWidth>(to, __builtin_convertvector(x.lanes, Native<float, kWidth>));
  }
}

// The address may lie outside the tensor, so it is formed as an integer.
DIMWISE_INLINE void prefetch(const void* base, int64_t bytes_ahead) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes_ahead));
}

}  // namespace dimwise::DIMWISE_TARGET
