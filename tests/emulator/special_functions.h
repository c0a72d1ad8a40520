// rcp, ex2 and lg2 with the largest errors that the PTX manual allows their .approx.ftz.f32 forms.
// The sign of each error comes from a hash of the input, so the same input gives the same bits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace simt {

inline float flushed(float x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.f, x) : x;
}

// The float that is furthest from `exact` and within `bound` of it, on the side that `x` picks.
// A result that a float holds, such as a whole power of two, is taken to be exact on a card too.
inline float with_error(float x, double exact, double bound) {
  if (!std::isnormal(float(exact)) || float(exact) == exact) return flushed(float(exact));
  const bool is_above = (std::bit_cast<uint32_t>(x) * 0x9e3779b97f4a7c15) >> 63;
  const auto result = float(is_above ? exact + bound : exact - bound);
  return flushed(std::abs(result - exact) > bound ? std::nextafter(result, float(exact)) : result);
}

inline double ulp(double value) {
  int exponent = 0;
  std::frexp(value, &exponent);
  return std::ldexp(1, exponent - 24);
}

// The error is at most 1 ulp.
inline float approximate_inverse(float x) {
  const double exact = 1 / double(flushed(x));
  return with_error(x, exact, ulp(exact));
}

// The result is at most 2 ulp from the correctly rounded one.
inline float approximate_exp2(float x) {
  const double exact = std::exp2(double(flushed(x)));
  return with_error(x, exact, 2.5 * ulp(exact));
}

// The error is at most 2^-22: absolute between 0.5 and 2, and relative elsewhere.
inline float approximate_log2(float x) {
  const double exact = std::log2(double(flushed(x)));
  return with_error(x, exact, 0x1p-22 * std::fmax(std::abs(exact), 1));
}

}  // namespace simt
