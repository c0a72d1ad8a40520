// The maps that give an element's gradient from its group's parameters, one for each GradientForm,
// and the accumulators for the gradients of scans within groups. call.h lists their operands.
#pragma once

#include "ops/group/accumulator.h"
#include "ops/logsumexp/running.h"

namespace dimwise::DIMWISE_TARGET {

template <class T, int Parameters, int Inputs = 1>
struct GradientMap : MapOf<T, Parameters> {
  static constexpr int kInputs = Inputs;

  // A slope of 0 gives 0 even if x is not finite.
  template <class V>
  DIMWISE_INLINE static V times_slope(const V& slope, const V& x) {
    return zero_if(is_zero(slope), slope * x);
  }
};

template <class T>
struct ConstantGradient : GradientMap<T, 1> {
  using Lane = T;

  template <class V>
  DIMWISE_INLINE V apply(const V (&slope)[1], const V& x) const {
    return keep_if(is_number(x), slope[0]);
  }
};

// Its parameters are the group's gradient and the step that gets it.
template <class T>
struct OneElementGradient : GradientMap<T, 2, 0> {
  using Element = double;
  static constexpr bool kReadsSteps = true;

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[2], const V& step) const {
    return keep_if(step == parameters[1], parameters[0]);
  }
};

// A polynomial in x - centre, by Horner's rule. If a slope is wrapped, each term is found alone.
template <class T, int Order>
struct PolynomialGradient : GradientMap<T, Order + 2> {
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[Order + 2], const V& x) const {
    const V distance = x - parameters[1];
    V sum = parameters[Order + 1];
    DIMWISE_UNROLL
    for (int power = Order - 1; power >= 0; --power)
      sum = this->times_slope(sum, distance) + parameters[power > 0 ? power + 1 : 0];
    if constexpr (is_double_precision<T>) {
      MaskOf<V> wraps = is_wrapped(parameters[2]);
      DIMWISE_UNROLL
      for (int power = 2; power <= Order; ++power)
        wraps = wraps | is_wrapped(parameters[power + 1]);
      if (any(wraps)) [[unlikely]] {
        V terms = parameters[0];
        DIMWISE_UNROLL
        for (int power = 1; power <= Order; ++power)
          terms = terms + wrapped_term(parameters[power + 1], x, parameters[1], power);
        sum = select(wraps, terms, sum);
      }
    }
    return keep_if(is_number(x), sum);
  }
};

template <class T>
struct PairGradient : GradientMap<T, 5, 2> {
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[5], const V& x, const V& y) const {
    const auto& [constant, centre, slope, other_centre, other_slope] = parameters;
    V terms =
        this->times_slope(slope, x - centre) + this->times_slope(other_slope, y - other_centre);
    const MaskOf<V> wraps = is_wrapped(slope) | is_wrapped(other_slope);
    if (any(wraps)) [[unlikely]] {
      terms = select(
          wraps, wrapped_term(slope, x, centre, 1) + wrapped_term(other_slope, y, other_centre, 1),
          terms);
    }
    return keep_if(MaskOf<V>(is_number(x) & is_number(y)), constant + terms);
  }
};

template <class T>
struct ExponentialGradient : GradientMap<T, 2> {
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[2], const V& x) const {
    const V share = exp<is_double_precision<T>>(gap_to_lead(x, -parameters[1]));
    return keep_if(x > V(-kInfinity), this->times_slope(parameters[0], share));
  }
};

struct GroupProductGradient : GradientMap<double, 4> {
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[4], const V& x) const {
    const auto& [of_ordinary, exponent, of_zero, of_infinite] = parameters;
    const V slope = select(is_zero(x), of_zero, select(is_finite(x), of_ordinary, of_infinite));
    const auto divisor = Unbounded<V>::of(divisor_for(x));
    return keep_if(MaskOf<V>(is_number(x) & (slope != V(0))),
                   times_power_of_two(slope / divisor.mantissa, exponent - divisor.exponent));
  }
};

// The trace of logcumsumexp. The shares of a step's own term and of the earlier terms add up to 1,
// so the smaller gives both to the last digit, even in float32. It is negated if it is the earlier
// terms'.
struct SmallerShare : Shares<double> {
  using Outputs = Types<double>;
  static constexpr double kIdentity = -kInfinity;

  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return select(cursor.own > cursor.earlier, -cursor.earlier, cursor.own);
  }
};

// TransposedScan for a narrow cumsum that skips NaN, where every factor is 1. It reads the gradient
// and the input.
struct SumOfGradients {
  using Inputs = Types<float, float>;
  using Outputs = Types<float>;
  using Lane = double;
  static constexpr bool kOrdered = false;

  template <class V>
  using State = V;
  template <class V>
  struct Cursor {
    V sum, result;
  };

  bool exclusive;

  template <class V>
  DIMWISE_INLINE V empty() const {
    return V(0);
  }
  template <class V>
  DIMWISE_INLINE void add(V& sum, const V& grad, const V& /*x*/) const {
    sum = sum + grad;
  }
  template <class V>
  DIMWISE_INLINE void merge(V& sum, const V& later) const {
    sum = sum + later;
  }
  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const V& before) const {
    return {before, V(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& grad, const V& x) const {
    const V sum = cursor.sum + grad;
    cursor = {sum, keep_if(is_number(x), exclusive ? cursor.sum : sum)};
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor.result;
  }
};

// A scan's tangent obeys  dy[t] = factor[t] dy[t - 1] + scale[t] dx[t].  This runs the transpose,
// from the end:  sum += grad[t],  gradient[t] = scale[t] sum,  sum *= factor[t].  The factor and
// the scale follow from x and its trace, which for a product is the product before x, and for an
// extreme the extreme so far.
struct TransposedScan {
  using Inputs = Types<double, double, double>;
  using Outputs = Types<double>;
  using Lane = double;
  static constexpr bool kOrdered = true, kIsLengthy = true;

  template <class V>
  struct State {
    Unbounded<V> factor;
    CompensatedSum<V> sum;
  };
  template <class V>
  struct Cursor {
    CompensatedSum<V> sum;
    V result;
  };

  Statistic statistic;
  ScanOptions options;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Unbounded<V>::one(), CompensatedSum<V>::of(V(0))};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& grad, const V& x, const V& trace) const {
    Cursor<V> cursor = resume(state);
    step(cursor, grad, x, trace);
    state = {times_or_zero(state.factor, Unbounded<V>::of(linearised(x, trace).factor)),
             cursor.sum};
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    const auto carried = [&](const V& x) {
      return times_or_zero(Unbounded<V>::of(x), later.factor).value();
    };
    state.sum = {carried(state.sum.high), carried(state.sum.low)};
    state.sum.add(later.sum);
    state.factor = times_or_zero(state.factor, later.factor);
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    return {before.sum, V(0)};
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& grad, const V& x, const V& trace) const {
    const auto [factor, scale] = linearised(x, trace);
    auto& sum = cursor.sum;
    if (!options.exclusive) sum.add(grad);
    cursor.result = times_or_zero(sum.value(), scale);
    if (statistic != Statistic::Sum)
      sum = {times_or_zero(sum.high, factor), times_or_zero(sum.low, factor)};
    if (options.exclusive) sum.add(grad);
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor.result;
  }

 private:
  template <class V>
  struct Linear {
    V factor, scale;
  };

  template <class V>
  DIMWISE_INLINE Linear<V> linearised(const V& x, const V& trace) const {
    Linear<V> own{V(1), V(1)};
    if (statistic == Statistic::Prod) {
      own = {x, trace};
    } else if (statistic == Statistic::LogSumExp) {
      const MaskOf<V> is_earlier = to_bits(trace) != to_bits(abs(trace));
      own = {select(is_earlier, -trace, V(1) - trace), select(is_earlier, V(1) + trace, trace)};
    } else if (statistic != Statistic::Sum) {
      own = {keep_if(MaskOf<V>((x != trace) & is_number(trace)), V(1)), keep_if(x == trace, V(1))};
    }
    if (!options.skips_nan) return own;
    return {select(is_nan(x), V(1), own.factor), zero_if(is_nan(x), own.scale)};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
