// Lets the AVX-512 kernels run on a processor with only AVX2. The compiler splits the 64-byte
// vectors, and the intrinsics are replaced by these. Included before everything else.
#pragma once

#include <immintrin.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace soft {

// Applies f to the first lanes of each argument, as many as fill the result.
template <class To, class From, class Result, class F, class... Vectors>
Result lanewise(const F& f, const Vectors&... vectors) {
  const auto lane = [](const auto& vector, size_t i) {
    From x;
    std::memcpy(&x, reinterpret_cast<const char*>(&vector) + i * sizeof x, sizeof x);
    return x;
  };
  Result result;
  for (size_t i = 0; i < sizeof result / sizeof(To); ++i) {
    const To y = f(lane(vectors, i)...);
    std::memcpy(reinterpret_cast<char*>(&result) + i * sizeof y, &y, sizeof y);
  }
  return result;
}

inline constexpr auto kSame = [](auto x) { return x; };
inline constexpr auto kMax = [](auto a, auto b) { return a > b ? a : b; };
inline constexpr auto kMin = [](auto a, auto b) { return a < b ? a : b; };
inline constexpr auto kFused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
inline constexpr auto kRoot = [](double x) { return std::sqrt(x); };
// These two are as rough as the instructions may be.
inline constexpr auto kRoughReciprocal = [](double x) { return (1 + 0x1p-15) / x; };
inline constexpr auto kRoughInverseRoot = [](double x) { return (1 + 0x1p-15) / std::sqrt(x); };
inline constexpr auto kFromHalf = [](uint16_t x) { return _cvtsh_ss(x); };
inline constexpr auto kToHalf = [](float x) { return _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT); };

template <class Lanes>
int signs(const Lanes& x) {
  int bits = 0;
  for (int i = 0; i < int(sizeof x / sizeof x[0]); ++i) bits |= int(x[i] < 0) << i;
  return bits;
}

inline __m512i with_half(__m512i whole, const __m256i& half, int which) {
  std::memcpy(reinterpret_cast<char*>(&whole) + which * sizeof half, &half, sizeof half);
  return whole;
}

inline void stream(float* to, const __m512& x) {
  if (reinterpret_cast<uintptr_t>(to) % sizeof x != 0) std::abort();
  std::memcpy(to, &x, sizeof x);
}

}  // namespace soft

#define __AVX512F__ 1
#define asm(...)  // which only steers the optimiser, and would ask for a 64-byte register
#undef _mm512_cvtps_ph
#undef _mm512_inserti64x4
#undef _mm512_slli_epi32

#define SOFT_DOUBLES(...) soft::lanewise<double, double, __m512d>(__VA_ARGS__)
#define SOFT_FLOATS(...) soft::lanewise<float, float, __m512>(__VA_ARGS__)
#define SOFT_WIDEN(To, From, x) soft::lanewise<To, From, __m512i>(soft::kSame, x)

#define _mm512_max_pd(...) SOFT_DOUBLES(soft::kMax, __VA_ARGS__)
#define _mm512_min_pd(...) SOFT_DOUBLES(soft::kMin, __VA_ARGS__)
#define _mm512_fmadd_pd(...) SOFT_DOUBLES(soft::kFused, __VA_ARGS__)
#define _mm512_sqrt_pd(x) SOFT_DOUBLES(soft::kRoot, x)
#define _mm512_rcp14_pd(x) SOFT_DOUBLES(soft::kRoughReciprocal, x)
#define _mm512_rsqrt14_pd(x) SOFT_DOUBLES(soft::kRoughInverseRoot, x)
#define _mm_rcp14_pd(x) soft::lanewise<double, double, __m128d>(soft::kRoughReciprocal, x)
#define _mm_rsqrt14_pd(x) soft::lanewise<double, double, __m128d>(soft::kRoughInverseRoot, x)
#define _mm512_castsi256_si512(x) soft::with_half(__m512i{}, x, 0)
#define _mm512_inserti64x4 soft::with_half
#define _mm512_max_ps(...) SOFT_FLOATS(soft::kMax, __VA_ARGS__)
#define _mm512_min_ps(...) SOFT_FLOATS(soft::kMin, __VA_ARGS__)
#define _mm512_fmadd_ps(...) SOFT_FLOATS(soft::kFused, __VA_ARGS__)
#define _mm512_cvtps_pd(x) soft::lanewise<double, float, __m512d>(soft::kSame, x)
#define _mm512_cvtph_ps(x) soft::lanewise<float, uint16_t, __m512>(soft::kFromHalf, x)
#define _mm512_cvtps_ph(x, rounding) soft::lanewise<uint16_t, float, __m256i>(soft::kToHalf, x)
#define _mm512_cvtepu8_epi32(x) SOFT_WIDEN(int32_t, uint8_t, x)
#define _mm512_cvtepi8_epi32(x) SOFT_WIDEN(int32_t, int8_t, x)
#define _mm512_cvtepu16_epi32(x) SOFT_WIDEN(int32_t, uint16_t, x)
#define _mm512_cvtepi16_epi32(x) SOFT_WIDEN(int32_t, int16_t, x)
#define _mm512_cvtepu8_epi64(x) SOFT_WIDEN(int64_t, uint8_t, x)
#define _mm512_cvtepi8_epi64(x) SOFT_WIDEN(int64_t, int8_t, x)
#define _mm512_cvtepu16_epi64(x) SOFT_WIDEN(int64_t, uint16_t, x)
#define _mm512_cvtepi16_epi64(x) SOFT_WIDEN(int64_t, int16_t, x)
#define _mm512_cvtepu32_epi64(x) SOFT_WIDEN(int64_t, uint32_t, x)
#define _mm512_cvtepi32_epi64(x) SOFT_WIDEN(int64_t, int32_t, x)
#define _mm512_slli_epi32(x, n) ((__m512i)((__v16su)(x) << (n)))
#define _mm512_movepi64_mask soft::signs
#define _mm512_movepi32_mask(x) soft::signs((__v16si)(x))
#define _mm512_stream_ps soft::stream
