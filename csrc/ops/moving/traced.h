// A lane type that is a whole tensor, with the vocabulary of simd/lanes.h. An accumulator that runs
// on it calls ATen's ops, and on the way carries a tangent forwards or records a tape for backward.
//
// Those ops can be differentiated in turn. A result that is not finite has a derivative of 0, so
// that it cannot spoil the derivatives of the finite ones.
#pragma once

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

// The operations that lead from one input to a result, in order. The input is value 0.
struct Tape {
  struct Step {
    size_t from, to;
    LinearMap transposed;
  };
  std::vector<Step> steps;
  size_t values = 1;

  Tensor gradient(size_t result, const Tensor& grad) const {
    std::vector<Tensor> grads(values);
    grads[result] = grad;
    for (const Step& step : std::views::reverse(steps)) {
      grads.resize(step.to + 1);
      if (grads[step.to].defined())
        grads[step.from] = plus(grads[step.from], step.transposed(grads[step.to]));
    }
    return grads[0];
  }
};

// A float64 constant of no dims. torch's ONNX exporter rounds every number in a graph to float32,
// so any other is put together from a power of two and from parts that a float32 holds.
inline Tensor exact_constant(double x) {
  const auto as_tensor = [](double number) { return at::scalar_tensor(number, at::kDouble); };
  if (!std::isfinite(x) || (std::abs(x) < 0x1p127 && double(float(x)) == x)) return as_tensor(x);
  const int exponent = std::ilogb(x);
  Tensor mantissa;
  double rest = std::scalbn(x, -exponent);
  while (rest != 0) {
    const double part = float(rest);
    mantissa = plus(mantissa, as_tensor(part));
    rest -= part;
  }
  return mantissa * as_tensor(exponent).exp2();
}

// Constants are CPU tensors, which arithmetic on a GPU takes by value. where() would copy one over
// and wait for that, and logical_and() refuses one, so for them it is rebuilt on the device.
inline Tensor on_device_of(const Tensor& like, const Tensor& x) {
  return x.is_cpu() && !like.is_cpu() ? at::ones({}, like.options().dtype(x.dtype())) * x : x;
}

// A float64 tensor of the result's shape, or a constant of no dims.
struct Lanes {
  Tensor value, tangent;
  Tape* tape = nullptr;
  size_t place = 0;  // The number of this value on the tape.

  Lanes() = default;
  explicit Lanes(Tensor value) : value(std::move(value)) {}
  DIMWISE_OUTLINE explicit Lanes(double constant) : value(exact_constant(constant)) {}
  DIMWISE_OUTLINE Lanes(const Lanes&) = default;
  DIMWISE_OUTLINE Lanes& operator=(const Lanes&) = default;
  DIMWISE_OUTLINE ~Lanes() = default;

  // Records that this depends on `source`. `map` turns a tangent of `source` into one of this.
  DIMWISE_OUTLINE Lanes& from(const Lanes& source, const LinearMap& map,
                              const LinearMap& transposed) {
    if (source.tangent.defined()) tangent = plus(tangent, map(source.tangent));
    if (!source.tape) return *this;
    if (!tape) tape = source.tape, place = tape->values++;
    tape->steps.push_back({source.place, place, transposed});
    return *this;
  }
  Lanes& from(const Lanes& source, const LinearMap& map) { return from(source, map, map); }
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

// No value is read on the host, so every branch is the general one.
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

inline Lanes with_derivative_of(const Lanes& formula, const Lanes& value) {
  return (formula - detached(formula)) + detached(value);
}
DIMWISE_OUTLINE inline Lanes times_constant(const Lanes& x, const Lanes& factor) {
  return Lanes(x.value * factor.value).from(x, times(factor.value));
}
// These two choose the scale of a state, which is a constant as far as derivatives go.
inline Lanes floor_to_power_of_two(const Lanes& x) {
  return Lanes(x.value.detach().log2().floor().exp2());
}
inline Lanes invert_power_of_two(const Lanes& x) { return Lanes(x.value.reciprocal()); }

// f(x), whose derivative is slope(x, f(x)) where `is_smooth` and x is finite.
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
// The derivative by b is taken as -(a / b) / b, since 1 / b^2 may be out of range where that is
// not.
DIMWISE_OUTLINE inline Lanes operator/(const Lanes& a, const Lanes& b) {
  const Tensor can_divide = (b.value != 0) & (b.value.abs() < kInfinity);
  const Tensor reciprocal = at::where(can_divide, b.value, 1.).reciprocal();
  Lanes quotient = a * Lanes(at::where(can_divide, reciprocal, b.value.detach().reciprocal()));
  if (!b.tangent.defined() && !b.tape) return quotient;
  const Tensor factor =
      at::where(can_divide & (quotient.value.abs() < kInfinity), -quotient.value, 0.);
  return quotient.from(b, [=](const Tensor& change) { return change * factor * reciprocal; });
}
// For the factors of a product, whose derivatives may be infinite. 0 times anything is 0 here.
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
inline Lanes exp(const Lanes& x) {
  return function_of(x, x.value <= 0, &Tensor::exp,
                     [](const Tensor& /*x*/, const Tensor& y) { return y; });
}

}  // namespace dimwise::traced
