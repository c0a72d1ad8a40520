// Casts between element types, one element at a time, with the results of torch's `.to()`.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#elif defined(__F16C__)
#include <immintrin.h>
#endif

#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

DIMWISE_INLINE float to_float(BFloat16 x) { return bit_cast<float>(uint32_t{x.bits} << 16); }

// Rounds a float's bits to their upper half, with ties to even. Adding 0x7fff carries into the
// upper half if the lower half is above the midpoint, and adding the last kept bit makes a tie
// carry only if that bit is odd. Bits may be a vector. The caller must handle NaN.
template <class Bits>
DIMWISE_INLINE Bits round_to_bfloat16(Bits bits) {
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

DIMWISE_INLINE BFloat16 to_bfloat16(float x) {
#ifdef __CUDA_ARCH__
  return {__bfloat16_as_ushort(__float2bfloat16_rn(x))};
#else
  return {is_nan(x) ? uint16_t{0x7fc0} : uint16_t(round_to_bfloat16(bit_cast<uint32_t>(x)))};
#endif
}

DIMWISE_INLINE float to_float(Half x) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(x.bits));
#elif defined(__F16C__)
  return _cvtsh_ss(x.bits);
#elif defined(__aarch64__)
  return bit_cast<__fp16>(x.bits);
#else
  // The exponent and mantissa shift into a float's fields, and adding 0x38000000 = (127 - 15) << 23
  // changes the exponent's bias. A subnormal half is read as if it had a leading 1, whose value
  // 2^-14 is then subtracted. This avoids an intermediate subnormal float, which would be 0 under
  // set_flush_denormal(). `special` restores the all-ones exponent of an infinity or a NaN.
  const uint32_t size = uint32_t(x.bits & 0x7fff) << 13;
  const uint32_t is_subnormal = 0 - uint32_t{size < 0x00800000};
  const float value = from_bits(size + 0x38000000 + (is_subnormal & 0x00800000)) -
                      from_bits(is_subnormal & to_bits(0x1p-14f));
  const uint32_t special = size >= 0x0f800000 ? 0x7f800000 : 0;
  return from_bits(to_bits(value) | special | uint32_t(x.bits & 0x8000) << 16);
#endif
}

DIMWISE_INLINE Half to_half(float x) {
#ifdef __CUDA_ARCH__
  return {__half_as_ushort(__float2half_rn(x))};
#elif defined(__F16C__)
  return {uint16_t(_cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT))};
#elif defined(__aarch64__)
  return {bit_cast<uint16_t>(__fp16(x))};
#else
  const uint32_t size = bit_cast<uint32_t>(x) & 0x7fffffff;
  const uint32_t sign = (bit_cast<uint32_t>(x) >> 16) & 0x8000;
  // Floats just above 0.5 are 2^-24 apart, as subnormal halves are. So adding 0.5 rounds to a
  // subnormal half, whose bits remain once those of 0.5 are subtracted.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f) - 0x3f000000;
  // A normal number has its exponent's bias changed from 127 to 15, and drops 13 bits with ties to
  // even, as in round_to_bfloat16(). 0x38800000 is 2^-14, and 0x7c00 is a half's infinity.
  const uint32_t normal = (size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13;
  const uint32_t finite = size < 0x38800000 ? subnormal : min(normal, 0x7c00u);
  return {uint16_t(sign | (size > 0x7f800000 ? 0x7e00 : finite))};
#endif
}

// Truncates x to 13 significant bits, and sets the last of them if any dropped bit was set. That is
// two bits more than a float16 has, so rounding the result to float32 and then to 16 bits equals
// rounding x once (Boldo and Melquiond, "Emulation of FMA and correctly rounded sums: proved
// algorithms using rounding to odd", 2008).
DIMWISE_INLINE double rounded_to_odd(double x) {
  constexpr uint64_t kDropped = (uint64_t{1} << 40) - 1;
  const uint64_t bits = to_bits(x);
  // Adding kDropped carries into the last kept bit exactly when a dropped bit is set.
  return from_bits((bits | ((bits & kDropped) + kDropped)) & ~kDropped);
}

template <class To, class From>
DIMWISE_INLINE To convert(From x) {
  if constexpr (std::is_same_v<From, Bool>) {
    return convert<To>(uint8_t{x.byte != 0});
  } else if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (is_one_of<From, Half, BFloat16>) {
    return convert<To>(to_float(x));
  } else if constexpr (is_complex<From>) {
    if constexpr (is_complex<To>) {
      return {decltype(To::re)(x.re), decltype(To::re)(x.im)};
    } else if constexpr (std::is_same_v<To, Bool>) {
      return {x.re != 0 || x.im != 0};
    } else {
      return convert<To>(x.re);
    }
  } else if constexpr (is_complex<To>) {
    return {decltype(To::re)(x), 0};
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {x != 0};
  } else if constexpr (std::is_same_v<To, Half>) {
    return to_half(float(x));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(float(x));
  } else if constexpr (std::is_integral_v<To> && is_real<From>) {
    if (std::is_same_v<To, uint64_t> && x >= From(0x1p63)) return To(x);
    return To(int64_t(x));  // a negative float has no direct cast to an unsigned type
  } else {
    return To(x);
  }
}

// Applies a tensor's lazy conjugation and negation flags to one element.
template <class T>
DIMWISE_INLINE T resolve(T x, bool conjugated, bool negated) {
  if constexpr (is_complex<T>) {
    return {negated ? -x.re : x.re, negated != conjugated ? -x.im : x.im};
  } else if constexpr (is_one_of<T, Half, BFloat16>) {
    return {uint16_t(negated ? x.bits ^ 0x8000 : x.bits)};
  } else if constexpr (is_real<T>) {
    return negated ? -x : x;
  } else if constexpr (std::is_integral_v<T>) {
    return negated ? T(0 - uint64_t(x)) : x;
  } else {
    return x;
  }
}

}  // namespace dimwise::DIMWISE_TARGET
