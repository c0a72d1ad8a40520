// Runs the kernels' own accumulators on whole tensors: operands go in, and a moving statistic comes
// out, made of ATen's ops. This gives the decompositions that have no cheaper form in
// running_sums.cpp, and those of their gradients.
//
// Each step's state merges with the one 1, 2, 4, ... steps away, so a window takes log2 of its
// length in rounds. A window that is no power of two is put together from the rounds that its
// binary digits name.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros_like.h>

#include "ops/moving/op.h"
#include "ops/moving/traced.h"
// This must follow traced.h, which sets the namespace that the accumulators are compiled in.
#include "ops/moving/ewm.h"

namespace dimwise::traced {

// Each derivative takes further powers of the values, so these lanes are scaled sooner. Their
// gradients are scaled too, and need some of the range left to them.
template <>
inline constexpr double kLargestSquare<Lanes> = 0x1p64;
template <>
inline constexpr double kLargestScale<Lanes> = 0x1p900;

// A variance or covariance is in range only where its terms are. Scaled, its gradient would be
// multiplied by the square of the scale on the way, which need not be.
constexpr bool gains_by_scaling(Statistic s) { return s != Statistic::Var && s != Statistic::Cov; }

class Doubling {
 public:
  Doubling(const moving::Settings& settings, const Tensor& like, int64_t dim, Tensor bounds)
      : settings_(settings),
        bounds_(std::move(bounds)),
        dim_(dim),
        rank_(like.dim()),
        length_(like.sym_size(dim)),
        steps_(at::arange(length_, like.options().dtype(at::kLong))) {}

  Lanes results(const Lanes& x, const Lanes& y) const {
    // Only the powers of float64 values can leave the range, and scaling them takes many more ops.
    const StatisticSpec& spec = settings_.spec;
    return spec.dtype == DType::Double && gains_by_scaling(spec.statistic)
               ? results_with<ScaledFor<double>>(x, y)
               : results_with<ScaledFor<float>>(x, y);
  }

  // The indices of extremes among 64-bit integers. A multiple of 2^12 is exact in float64.
  Lanes indices(const Tensor& integers) const {
    const Tensor wrapped = integers.to(at::kLong), low = wrapped.remainder(4096);
    Tensor high = (wrapped - low).to(at::kDouble);
    if (integers.scalar_type() == at::kUInt64) high = at::where(high < 0, high + 0x1p64, high);
    return unweighted<IndexedMaximumOf<2>>(Lanes(high), Lanes(low.to(at::kDouble)));
  }

 private:
  static constexpr int64_t kUnbounded = int64_t{1} << 32;  // It stands for a symbolic length.

  template <class Policy>
  Lanes results_with(const Lanes& x, const Lanes& y) const {
    return with_state_kind(settings_.spec.statistic, [&]<class Kind>(Kind /*tag*/) {
      if constexpr ((extents_served(Kind::kState) & kEwm) != 0) {
        if (settings_.kind == kEwm)
          return weighted<typename Kind::template WholeTensor<Policy, true>>(x, y);
      }
      return unweighted<typename Kind::template WholeTensor<Policy, false>>(x, y);
    });
  }

  // The state of each step alone.
  template <class A>
  static auto own_states(const A& accumulator, const Lanes& x, [[maybe_unused]] const Lanes& y) {
    auto state = accumulator.template empty<Lanes>();
    if constexpr (count_of<typename A::Inputs> == 2) {
      accumulator.add(state, x, y);
    } else {
      accumulator.add(state, x);
    }
    return state;
  }

  template <class S>
  Lanes weighted(const Lanes& x, const Lanes& y) const {
    const EwmAccumulator<S, double> accumulator{settings_.spec, settings_.decay};
    return accumulator.template read<0>(
        accumulator.resume(total(accumulator, own_states(accumulator, x, y), kUnbounded, 1)));
  }

  template <class S>
  Lanes unweighted(const Lanes& x, const Lanes& y) const {
    const StatisticOf<S, double, true> accumulator{{settings_.spec}};
    const auto own = own_states(accumulator, x, y);
    const auto [before, after] = settings_.halo;
    const bool rolls = settings_.kind == kRolling;
    auto state = settings_.has_bounds ? total_in_bounds(accumulator, own)
                                      : total(accumulator, own, rolls ? before + 1 : kUnbounded, 1);
    if (after > 0 && !settings_.has_bounds)
      accumulator.merge(state, delayed(total(accumulator, own, after, -1), -1, accumulator));
    if constexpr (S::kOrdered) {
      if (rolls && settings_.spec.pass == Pass::Indices) {
        const IndexInWindow<S> index{{{settings_.spec}}, 0};
        const Tensor starts = settings_.has_bounds ? bounds_[0] : steps_ - before;
        return index.template finish<0>(state,
                                        Lanes(lying_along(starts, dim_, rank_).to(at::kDouble)));
      }
    }
    return accumulator.template finish<0, Lanes>(state);
  }

  bool fits_in(int64_t steps) const { return TORCH_STATICALLY_KNOWN_TRUE(length_.sym_le(steps)); }

  // For each step, the state of `count` steps: its own and those before it, or with a `direction`
  // of -1 those after it.
  template <class A, class State>
  State total(const A& accumulator, State level, int64_t count, int direction) const {
    const auto extended = [&](State near, const State& by, int64_t distance) {
      State far = delayed(by, direction * distance, accumulator);
      direction > 0 ? accumulator.merge(far, near) : accumulator.merge(near, far);
      return direction > 0 ? far : near;
    };
    if (count > kUnbounded || fits_in(count)) count = kUnbounded;
    State sum;
    for (int64_t reach = 1, covered = 0;; reach *= 2) {
      if (fits_in(reach) && count == kUnbounded) return level;
      if (count & reach) {
        sum = covered > 0 ? extended(sum, level, covered) : level;
        covered += reach;
      }
      if (covered == count) return sum;
      level = extended(level, level, reach);
    }
  }

  // For each step, the state of its own window. Each round takes one binary digit of their lengths.
  template <class A, class State>
  State total_in_bounds(const A& accumulator, State level) const {
    Tensor at = bounds_[0];
    const Tensor lengths = bounds_[1] - at;
    State sum = accumulator.template empty<Lanes>();
    for (int64_t reach = 1;; reach *= 2) {
      const Tensor digits = lengths.div(reach, "trunc").remainder(2), source = at * digits;
      const LinearMap map = [=, dim = dim_](const Tensor& x) {
        return x.index_select(dim, source);
      };
      const LinearMap transposed = [=, dim = dim_, rank = rank_](const Tensor& grad) {
        const Tensor places = lying_along(source, dim, rank).expand_symint(grad.sym_sizes());
        return at::zeros_like(grad).scatter_add(dim, places, grad);
      };
      accumulator.merge(
          sum, moved(level, map, transposed, lying_along(digits > 0, dim_, rank_), accumulator));
      if (reach == kUnbounded || fits_in(2 * reach - 1)) return sum;
      at = at + digits * reach;
      accumulator.merge(level, delayed(level, -reach, accumulator));
    }
  }

  // For each step, the state that lies `steps` earlier, or an empty one past the end.
  template <class A, class State>
  State delayed(const State& state, int64_t steps, const A& accumulator) const {
    return moved(state, delay(steps), delay(-steps), has_step(steps_ - steps), accumulator);
  }
  // Applies a map of the steps to each word of a state, which is empty wherever `exists` is false.
  template <class A, class State>
  static State moved(State state, const LinearMap& map, const LinearMap& transposed,
                     const Tensor& exists, const A& accumulator) {
    static_assert(sizeof(State) % sizeof(Lanes) == 0);
    for (Lanes& word : std::span(reinterpret_cast<Lanes*>(&state), sizeof(State) / sizeof(Lanes))) {
      if (word.value.dim() > 0) word = Lanes(map(word.value)).from(word, transposed);
    }
    return select_state<Lanes>({exists}, state, accumulator.template empty<Lanes>());
  }
  LinearMap delay(int64_t steps) const {
    const Tensor wanted = steps_ - steps, exists = has_step(wanted);
    const Tensor source = wanted * exists.view(-1);
    return [=, dim = dim_](const Tensor& x) {
      return at::where(exists, x.index_select(dim, source), 0.);
    };
  }
  Tensor has_step(const Tensor& steps) const {
    return lying_along((steps >= 0) & (steps < length_), dim_, rank_);
  }

  const moving::Settings& settings_;
  Tensor bounds_;
  int64_t dim_, rank_;
  c10::SymInt length_;
  Tensor steps_;
};

}  // namespace dimwise::traced

namespace dimwise::moving {

// A call's operands in float64, expanded to their joint shape, which is given at least one dim.
class TracedOperands {
 public:
  TracedOperands(const Arguments& call, const Tensor& first, at::SymIntArrayRef sizes)
      : sizes_(sizes),
        settings_(call),
        bounds_(call.tensor("bounds")),
        dim_(maybe_wrap_dim(call.name(), call.integer("dim"), std::ssize(sizes))) {
    const Tensor& other = call.tensor("other");
    x.value = spread(first), y.value = spread(other);
    const auto is_double = [](const Tensor& each) {
      return each.defined() && each.dtype() == at::kDouble;
    };
    settings_.spec.dtype = is_double(first) || is_double(other) ? DType::Double : DType::Float;
    if (settings_.compares_long_integers(first)) integers_ = with_rank(first, 1);
  }

  Tensor spread(const Tensor& tensor) const {
    return tensor.defined() ? with_rank(wide(tensor).expand_symint(sizes_), 1) : tensor;
  }
  Tensor shaped(const Tensor& tensor) const { return sizes_.empty() ? tensor.squeeze(0) : tensor; }
  traced::Lanes results() const {
    const traced::Doubling doubling(settings_, x.value, dim_, bounds_);
    return integers_.defined() ? doubling.indices(integers_) : doubling.results(x, y);
  }

  traced::Lanes x, y;

 private:
  at::SymDimVector sizes_;
  Settings settings_;
  Tensor bounds_;
  int64_t dim_;
  Tensor integers_;  // The input, if float64 would round it.
};

}  // namespace dimwise::moving
