// Lanes is a lane type that is a whole tensor, with the functions of simd/lanes.h. An accumulator
// that runs on it calls ATen's ops, and so gives a decomposition of its kernel. Each function here
// also knows its own derivative, which it records on a Tape for backward.
//
// torch can differentiate all those ATen ops in turn, which gives the higher derivatives. There the
// branch that a where() discards still gets a gradient of 0, and 0 times an infinite slope is NaN.
// So products, quotients and function_of() replace an operand that is not finite by a harmless
// number, and take that element's result from a second, detached computation. This keeps such an
// element from spoiling the derivatives of the finite results.
#pragma once

#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include <cmath>
#include <ranges>

#include "glue/autograd/tools.h"

#define DIMWISE_TARGET traced
#define DIMWISE_INLINE inline
#define DIMWISE_OUTLINE __attribute__((noinline))
#define DIMWISE_UNROLL
#define DIMWISE_NO_UNROLL
#include "simd/lanes.h"

namespace dimwise::traced {

using LinearMap = std::function<Tensor(const Tensor&)>;

// The operations that lead from one input to a result, in order. The values are numbered as they
// are made, and the input is value 0. A step says that value `to` depends on value `from`, and its
// `transposed` turns a gradient of `to` into a gradient of `from`.
struct Tape {
  struct Step {
    size_t from, to;
    LinearMap transposed;
  };
  std::vector<Step> steps;
  size_t values = 1;

  // Returns the input's gradient, given `grad` for the value whose number is `result`.
  Tensor gradient(size_t result, const Tensor& grad) const {
    std::vector<Tensor> grads(values);
    grads[result] = grad;
    for (const Step& step : std::views::reverse(steps)) {
      // No remaining step reads the gradients of later values, so their memory is freed.
      grads.resize(step.to + 1);
      if (grads[step.to].defined())
        grads[step.from] = plus(grads[step.from], step.transposed(grads[step.to]));
    }
    return grads[0];
  }
};

// Whether x survives a cast to float32.
inline bool is_float(double x) {
  return !std::isfinite(x) || (std::abs(x) < 0x1p127 && double(float(x)) == x);
}

// torch's ONNX exporter rounds every floating number in a graph to float32, but keeps integers. So
// a number that no float32 can hold is computed as an integer times a power of two.
struct Digits {
  explicit Digits(double x)
      : exponent(std::max(std::ilogb(x) - 52, -1074)),
        unit(std::ldexp(1, exponent)),
        integer(at::full({}, int64_t(x / unit), at::kDouble)) {}

  int exponent;
  double unit;
  Tensor integer;
};

// Returns x as a float64 tensor of no dims.
inline Tensor exact_constant(double x) {
  const auto as_tensor = [](double number) { return at::scalar_tensor(number, at::kDouble); };
  if (is_float(x)) return as_tensor(x);
  const Digits digits(x);
  return is_float(digits.unit) ? digits.integer * digits.unit
                               : digits.integer * as_tensor(digits.exponent).exp2();
}

// x + exact_constant(number), usually in one op less.
inline Tensor plus_exactly(const Tensor& x, double number) {
  if (is_float(number)) return x + number;
  const Digits digits(number);
  return is_float(digits.unit) ? x.add(digits.integer, digits.unit) : x + exact_constant(number);
}

// Returns x on the device of `like`. Constants are CPU tensors, which arithmetic on a GPU takes by
// value. But where() would copy a constant to the GPU and wait for the copy, and logical_and()
// refuses one. Multiplying it by a 1 that is made on the GPU gets it there without a copy.
inline Tensor on_device_of(const Tensor& like, const Tensor& x) {
  return x.is_cpu() && !like.is_cpu() ? at::ones({}, like.options().dtype(x.dtype())) * x : x;
}

// `value` is a float64 tensor of the result's shape, or a constant of no dims. `tape` is null
// unless the value depends on an input that has one.
struct Lanes {
  Tensor value;
  Tape* tape = nullptr;
  size_t place = 0;  // The number of this value on the tape.

  Lanes() = default;
  explicit Lanes(Tensor value) : value(std::move(value)) {}
  DIMWISE_OUTLINE explicit Lanes(double constant) : value(exact_constant(constant)) {}
  DIMWISE_OUTLINE Lanes(const Lanes&) = default;
  DIMWISE_OUTLINE Lanes& operator=(const Lanes&) = default;
  DIMWISE_OUTLINE ~Lanes() = default;

  // Records that this value depends on `source`. `transposed` turns a gradient of this value into a
  // gradient of `source`.
  DIMWISE_OUTLINE Lanes& from(const Lanes& source, const LinearMap& transposed) {
    if (!source.tape) return *this;
    if (!tape) tape = source.tape, place = tape->values++;
    tape->steps.push_back({source.place, place, transposed});
    return *this;
  }
};

struct LaneMask {
  Tensor value;
};

#define DIMWISE_MASK_OP(Operand, op)                                                \
  DIMWISE_OUTLINE inline LaneMask operator op(const Operand& a, const Operand& b) { \
    return {a.value op b.value};                                                    \
  }
DIMWISE_MASK_OP(Lanes, <)
DIMWISE_MASK_OP(Lanes, >)
DIMWISE_MASK_OP(Lanes, >=)
DIMWISE_MASK_OP(Lanes, ==)
DIMWISE_MASK_OP(Lanes, !=)
DIMWISE_MASK_OP(LaneMask, &)
DIMWISE_MASK_OP(LaneMask, |)
#undef DIMWISE_MASK_OP

// Accumulators ask any() and all() in order to skip work that no lane needs. A traced tensor cannot
// be read on the host, so these give the answers that skip nothing.
inline bool any(const LaneMask& /*where*/) { return true; }
inline bool all(const LaneMask& /*where*/) { return false; }

inline Tensor unchanged(const Tensor& change) { return change; }
inline LinearMap times(const Tensor& factor) {
  return [=](const Tensor& change) { return change * factor; };
}

DIMWISE_OUTLINE inline Lanes select(const LaneMask& where, const Lanes& a, const Lanes& b) {
  const Tensor mask = on_device_of(a.value, on_device_of(b.value, where.value));
  return Lanes(at::where(mask, on_device_of(mask, a.value), on_device_of(mask, b.value)))
      .from(a, [=](const Tensor& change) { return at::where(mask, change, 0.); })
      .from(b, [=](const Tensor& change) { return at::where(mask, 0., change); });
}
inline Lanes keep_if(const LaneMask& where, const Lanes& x) { return select(where, x, Lanes(0)); }
inline Lanes zero_if(const LaneMask& where, const Lanes& x) { return select(where, Lanes(0), x); }
inline Lanes detached(const Lanes& x) { return Lanes(x.value.detach()); }

DIMWISE_OUTLINE inline Lanes operator+(const Lanes& a, const Lanes& b) {
  return Lanes(a.value + b.value).from(a, unchanged).from(b, unchanged);
}
DIMWISE_OUTLINE inline Lanes operator-(const Lanes& x) {
  return Lanes(-x.value).from(x, [](const Tensor& change) { return -change; });
}
inline Lanes operator-(const Lanes& a, const Lanes& b) { return a + -b; }
inline Lanes abs(const Lanes& x) { return select(x < Lanes(0), -x, x); }

DIMWISE_OUTLINE inline Lanes operator*(const Lanes& a, const Lanes& b) {
  const Tensor a_is_finite = a.value.abs() < kInfinity, b_is_finite = b.value.abs() < kInfinity;
  const Tensor x = at::where(a_is_finite, a.value, 0.), y = at::where(b_is_finite, b.value, 0.);
  return Lanes(at::where(a_is_finite & b_is_finite, x * y, a.value.detach() * b.value.detach()))
      .from(a, times(y))
      .from(b, times(x));
}
inline Lanes mul_add(const Lanes& a, const Lanes& b, const Lanes& c) { return a * b + c; }

// Returns `value` with the derivative of `formula`, by adding a 0 that has that derivative.
inline Lanes with_derivative_of(const Lanes& formula, const Lanes& value) {
  return (formula - detached(formula)) + detached(value);
}
// Returns x times a finite factor, whose own tape is ignored.
DIMWISE_OUTLINE inline Lanes times_constant(const Lanes& x, const Lanes& factor) {
  return Lanes(x.value * factor.value).from(x, times(factor.value));
}
// These two choose the scale of a state, which is a constant as far as derivatives go.
inline Lanes floor_to_power_of_two(const Lanes& x) {
  return Lanes(x.value.detach().log2().floor().exp2());
}
inline Lanes invert_power_of_two(const Lanes& x) { return Lanes(x.value.reciprocal()); }

// Returns f(x). Its derivative is slope(x, f(x)) where `is_smooth` holds and x is finite, and is 0
// elsewhere.
DIMWISE_OUTLINE inline Lanes function_of(const Lanes& x, const Tensor& is_smooth,
                                         Tensor (Tensor::*f)() const,
                                         Tensor (*slope)(const Tensor&, const Tensor&)) {
  const Tensor is_regular = is_smooth & (x.value.abs() < kInfinity);
  const Tensor regular = at::where(is_regular, x.value, 1.), result = (regular.*f)();
  return Lanes(at::where(is_regular, result, (x.value.detach().*f)()))
      .from(x, [=](const Tensor& change) {
        return at::where(is_regular, change * slope(regular, result), 0.);
      });
}
// The derivative by b is computed as -(a / b) / b. The usual -a / b^2 could overflow or underflow
// in b^2 even where the derivative itself is in range.
DIMWISE_OUTLINE inline Lanes operator/(const Lanes& a, const Lanes& b) {
  const Tensor can_divide = (b.value != 0) & (b.value.abs() < kInfinity);
  const Tensor reciprocal = at::where(can_divide, b.value, 1.).reciprocal();
  Lanes quotient = a * Lanes(at::where(can_divide, reciprocal, b.value.detach().reciprocal()));
  if (!b.tape) return quotient;
  const Tensor factor =
      at::where(can_divide & (quotient.value.abs() < kInfinity), -quotient.value, 0.);
  return quotient.from(b, [=](const Tensor& change) { return change * factor * reciprocal; });
}
// Multiplies two partial products of the statistic `prod`. Unlike operator*, it lets the derivative
// by one factor be infinite if the other factor is. It takes 0 times an infinity to be 0, both in
// the value and in the derivative. PlainFactors counts zeros and infinities, and restores that NaN.
DIMWISE_OUTLINE inline Lanes times_factor(const Lanes& a, const Lanes& b) {
  const auto by = [](const Tensor& factor) -> LinearMap {
    return [=](const Tensor& change) {
      return dimwise::times_or_zero(change, on_device_of(change, factor));
    };
  };
  const Lanes product = Lanes(a.value) * Lanes(b.value);
  return Lanes(replaced(product.value, product.value.isnan(), 0))
      .from(a, by(b.value))
      .from(b, by(a.value));
}
inline Lanes sqrt(const Lanes& x) {
  return function_of(x, x.value > 0, &Tensor::sqrt,
                     [](const Tensor& /*x*/, const Tensor& y) { return (y + y).reciprocal(); });
}
inline Lanes log(const Lanes& x) {
  return function_of(x, x.value > 0, &Tensor::log,
                     [](const Tensor& x, const Tensor& /*y*/) { return x.reciprocal(); });
}
// The summaries subtract the largest term first, so they never need the derivative above 0.
inline Lanes exp(const Lanes& x) {
  return function_of(x, x.value <= 0, &Tensor::exp,
                     [](const Tensor& /*x*/, const Tensor& y) { return y; });
}

}  // namespace dimwise::traced
