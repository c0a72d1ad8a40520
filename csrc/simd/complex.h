// Complex arithmetic. The templates over R serve complex_vec.h too.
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

// Smith's method, which never squares the divisor.
DIMWISE_INLINE Complex128 operator/(Complex128 a, Complex128 b) {
  if (b.im == 0) return a / b.re;
  if (abs(b.re) < abs(b.im)) {
    a = {a.im, -a.re};
    b = {b.im, -b.re};
  }
  const double ratio = b.im / b.re;
  return a * Complex128{1, -ratio} / mul_add(b.im, ratio, b.re);
}

DIMWISE_INLINE Complex128 add_on_multiplier(Complex128 a, Complex128 b) { return a + b; }
DIMWISE_INLINE Complex128 mul_add(Complex128 a, Complex128 b, Complex128 c) { return a * b + c; }
DIMWISE_INLINE bool operator==(Complex128 a, Complex128 b) { return a.re == b.re && a.im == b.im; }
DIMWISE_INLINE bool is_nan(Complex128 z) { return is_nan(z.re) || is_nan(z.im); }
template <class R>
DIMWISE_INLINE auto is_zero(const Complex<R>& z) {
  return is_zero((to_bits(z.re) | to_bits(z.im)) << 1);
}
DIMWISE_INLINE double abs(Complex128 z) { return ::hypot(z.re, z.im); }

// a b, where 0 times anything is 0: what has no effect cannot spread a NaN or an infinity.
template <class V>
DIMWISE_INLINE V times_or_zero(const V& a, const V& b) {
  return zero_if(is_zero(a) | is_zero(b), a * b);
}

// A real number in every lane of V.
template <class V>
DIMWISE_INLINE V constant(double x) {
  if constexpr (is_complex<V>) {
    return {x, 0};
  } else {
    return V(x);
  }
}

// The lanes of one component of V.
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

// Within a factor of sqrt(2) of the modulus, which is enough to choose a scale by.
template <class V>
DIMWISE_INLINE Component<V> magnitude(const V& x) {
  if constexpr (is_complex<V>) {
    return max(abs(x.re), abs(x.im));
  } else {
    return abs(x);
  }
}

// Without a finite phase it is NaN, however small the modulus.
template <bool Full = true>
DIMWISE_INLINE Complex128 exp(Complex128 z) {
  if (!is_finite(z.im)) return {kNan, kNan};
  const double modulus = ::exp(z.re);
  if (modulus == 0 || z.im == 0) return {modulus, 0};
  return {modulus * ::cos(z.im), modulus * ::sin(z.im)};
}

template <bool Full = true>
DIMWISE_INLINE Complex128 log1p(Complex128 z) {
  const double re = magnitude(z) < 0.5 ? 0.5 * ::log1p(mul_add(z.re, 2 + z.re, z.im * z.im))
                                       : ::log(::hypot(1 + z.re, z.im));
  return {re, ::atan2(z.im, 1 + z.re)};
}

}  // namespace dimwise::DIMWISE_TARGET
