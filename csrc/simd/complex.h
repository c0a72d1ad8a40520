// Arithmetic on complex128 numbers, and helpers that let one template handle both real and complex
// lanes. The templates over R also serve the complex vectors of complex_vec.h.
#pragma once

#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

using Complex128 = Complex<double>;

DIMWISE_INLINE Complex128 operator+(Complex128 a, Complex128 b) {
  return {a.re + b.re, a.im + b.im};
}
DIMWISE_INLINE Complex128 operator-(Complex128 a, Complex128 b) {
  return {a.re - b.re, a.im - b.im};
}
DIMWISE_INLINE Complex128 operator/(Complex128 a, double b) { return {a.re / b, a.im / b}; }
template <class R>
DIMWISE_INLINE Complex<R> operator*(Complex<R> a, std::type_identity_t<R> b) {
  return {a.re * b, a.im * b};
}
template <class R>
DIMWISE_INLINE Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {mul_add(a.re, b.re, -(a.im * b.im)), mul_add(a.re, b.im, a.im * b.re)};
}

// Smith's method ("Algorithm 116: Complex division", 1962) avoids squaring the divisor, which could
// overflow. With r = b.im / b.re, a / b = a (1 - i r) / (b.re + r b.im). If |r| would exceed 1,
// both numbers are first multiplied by -i.
DIMWISE_INLINE Complex128 operator/(Complex128 a, Complex128 b) {
  if (b.im == 0) return a / b.re;
  if (abs(b.re) < abs(b.im)) {
    a = {a.im, -a.re};
    b = {b.im, -b.re};
  }
  const double ratio = b.im / b.re;
  return a * Complex128{1, -ratio} / mul_add(b.im, ratio, b.re);
}

DIMWISE_INLINE Complex128 add_by_fma(Complex128 a, Complex128 b) { return a + b; }
DIMWISE_INLINE Complex128 mul_add(Complex128 a, Complex128 b, Complex128 c) { return a * b + c; }
DIMWISE_INLINE bool operator==(Complex128 a, Complex128 b) { return a.re == b.re && a.im == b.im; }
DIMWISE_INLINE bool is_nan(Complex128 z) { return is_nan(z.re) || is_nan(z.im); }
// The shift discards the sign bits, so that -0 counts as zero.
template <class R>
DIMWISE_INLINE auto is_zero(const Complex<R>& z) {
  return is_zero((to_bits(z.re) | to_bits(z.im)) << 1);
}
DIMWISE_INLINE double abs(Complex128 z) { return ::hypot(z.re, z.im); }

// Returns a b, except that 0 times anything is 0. A term with zero weight then cannot spread a NaN
// or an infinity.
template <class V>
DIMWISE_INLINE V times_or_zero(const V& a, const V& b) {
  return zero_if(is_zero(a) | is_zero(b), a * b);
}

// Returns the real number x in every lane of V.
template <class V>
DIMWISE_INLINE V constant(double x) {
  if constexpr (is_complex<V>) {
    return {x, 0};
  } else {
    return V(x);
  }
}

// The type of the real or imaginary part of V. For a real V it is V itself.
template <class V>
using Component = std::conditional_t<is_complex<V>, Like<V, double>, V>;

template <class V>
DIMWISE_INLINE Component<V> real(const V& x) {
  if constexpr (is_complex<V>) {
    return x.re;
  } else {
    return x;
  }
}

template <class V>
DIMWISE_INLINE V from_real(const Component<V>& x) {
  if constexpr (is_complex<V>) {
    return {x, 0};
  } else {
    return x;
  }
}

template <class V>
DIMWISE_INLINE V conjugate(const V& x) {
  if constexpr (is_complex<V>) {
    return {x.re, -x.im};
  } else {
    return x;
  }
}

// A cheap stand-in for the modulus. It is within a factor of sqrt(2), which is close enough for
// choosing a scale.
template <class V>
DIMWISE_INLINE Component<V> magnitude(const V& x) {
  if constexpr (is_complex<V>) {
    return max(abs(x.re), abs(x.im));
  } else {
    return abs(x);
  }
}

// If the phase is not finite the result is NaN, however small the modulus. `Full` is ignored, and
// only matches the signature of the real exp in exp_log.h.
template <bool Full = true>
DIMWISE_INLINE Complex128 exp(Complex128 z) {
  if (!is_finite(z.im)) return {kNan, kNan};
  const double modulus = ::exp(z.re);
  if (modulus == 0 || z.im == 0) return {modulus, 0};
  return {modulus * ::cos(z.im), modulus * ::sin(z.im)};
}

// The real part is log|1 + z|. For a small z, forming 1 + z would lose digits, so the real part is
// computed from |1 + z|^2 - 1 = re (2 + re) + im^2 instead.
template <bool Full = true>
DIMWISE_INLINE Complex128 log1p(Complex128 z) {
  const double re = magnitude(z) < 0.5 ? 0.5 * ::log1p(mul_add(z.re, 2 + z.re, z.im * z.im))
                                       : ::log(::hypot(1 + z.re, z.im));
  return {re, ::atan2(z.im, 1 + z.re)};
}

}  // namespace dimwise::DIMWISE_TARGET
