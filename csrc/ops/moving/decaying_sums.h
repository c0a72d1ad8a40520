// Lowers the sums of an ewm, h[t] = r h[t - 1] + b[t], to a fixed number of ops along the last dim.
//
// Time is cut into blocks. Within one, the terms are multiplied by their unit, r^-t, so that their
// decaying sum is a cumsum(). A block is short enough for that to stay in range. It then adds the
// totals of the blocks before it, as far back as a float64 can hold their weights.
//
// That needs the same factor r at each step, which gaps would spoil. So the data takes three forms:
//
//   steps    as it is given
//   values   the present steps alone, packed from place 1 on. The other places are vacant
//   slots    those values again, each as far from the last as its weights have decayed meanwhile
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/stack.h>

#include "ops/moving/call.h"
#include "ops/moving/traced.h"

namespace dimwise::moving::lowering {

inline Tensor previous(const Tensor& x) { return at::constant_pad_nd(x, {1, -1}); }

inline Tensor times_exactly(const Tensor& x, double factor) {
  return traced::is_float(factor) ? x * factor : x * traced::exact_constant(factor);
}

class DecayingSums {
 public:
  DecayingSums(const Decay& decay, const Tensor& like, const Tensor& is_present)
      : decay_(decay), bits_(std::max(-std::log2(1 - decay.alpha), 0x1p-60)) {
    const c10::SymInt length = like.sym_size(-1);
    std::tie(size_, reach_) = blocks_for(length);
    // A spare block tells the tracer that their number is not 1, which it would have to guard on.
    at::SymDimVector shape(like.sym_sizes());
    shape.back() = (length / size_ + (length.maybe_as_int() ? 1 : 2)) * size_;
    zeros_ = like.new_zeros_symint(shape);
    retained_ = traced::on_device_of(like, traced::exact_constant(1 - decay.alpha));
    taps_ = retained_.pow(at::arange(reach_ * size_, 0, -size_, like.options()));

    ranks_ = is_present.cumsum(-1, at::kLong);
    const bool gaps_decay = !decay.ignores_nan && 1 - decay.alpha < 1;
    const double longest = gaps_decay ? std::floor(-std::log2(decay.min_decay) / bits_) : 1;
    const Tensor gaps = decay.adjusts ? gaps_from_times(like, is_present, longest)
                                      : gaps_from_durations(like, longest);
    slots_ = gaps.cumsum(-1, at::kLong);

    Tensor drift;  // how far a value's slot is from its time
    if (!decay.adjusts) {
      faded = retained_.pow(gaps);
      kept = faded * follows;
      divisor = traced::plus_exactly(kept, decay.alpha);
      if (gaps_decay) drift = move_slots_closer(gaps);
    }
    const Tensor within_block = slots_.remainder(size_);
    units = retained_.pow(drift.defined() ? drift - within_block : -within_block);
  }

  const Tensor& ranks() const { return ranks_; }
  const Tensor& zeros() const { return zeros_; }

  // From steps to values, and back. An absent step must be 0, since it is added to the value
  // before.
  Tensor packed(const Tensor& steps) const { return zeros_.scatter_add(-1, ranks_, steps); }
  Tensor unpacked(const Tensor& values) const { return values.gather(-1, ranks_); }
  // From values to slots, which have a dim of blocks, and back. A vacant place must be 0.
  Tensor placed(const Tensor& values) const {
    return zeros_.scatter_add(-1, slots_, values).unflatten(-1, {-1, size_});
  }
  Tensor at_values(const Tensor& slots) const { return slots.flatten(-2).gather(-1, slots_); }
  Tensor twice_the_product(const Tensor& a, const Tensor& b) const {
    return zeros_.addcmul(a, b, 2);
  }

  // The decaying sums of terms that are in their slots' units, or in the squares of those.
  Tensor running(const Tensor& terms) const { return with_earlier_blocks(terms, taps_); }
  Tensor running_products(const Tensor& terms) const {
    return with_earlier_blocks(terms, taps_ * taps_);
  }
  // The values of those two, stacked along a new first dim, in fewer ops.
  Tensor both_at_values(const Tensor& terms, const Tensor& products) const {
    at::DimVector shape(terms.dim() + 2, 1);
    shape.front() = 2, shape.back() = -1;
    const Tensor sums = with_earlier_blocks(at::stack({terms, products}),
                                            at::stack({taps_, taps_ * taps_}).view(shape));
    return sums.flatten(-2).gather(-1, at::stack({slots_, slots_}));
  }
  // As running(), but without each slot's own term.
  Tensor running_before(const Tensor& terms) const {
    const Tensor sums = terms.cumsum(-1);
    return previous(sums) + of_earlier_blocks(sums, taps_);
  }

  // Takes sums out of their units, and lets them decay through each gap.
  Tensor faded_at_steps(const Tensor& sums) const {
    Tensor found = unpacked(at_values(sums) / units);
    if (decay_.ignores_nan) return found;
    return found * at::maximum(retained_.pow(steps_ - unpacked(times_)),
                               traced::exact_constant(decay_.min_decay));
  }

  // These have an element for each place of the values.
  Tensor presence, follows;  // 1 for a value, and 1 for a value that is not the first. Otherwise 0.
  Tensor units;
  // Without `adjust`, the weights so far are multiplied by `kept`, which is `faded` or 0, and a
  // value weighs alpha. Both are then divided by `divisor`, so that they add up to one unit.
  Tensor faded, kept, divisor;

 private:
  // Returns the number of slots in a block, and the number of earlier blocks that count in one.
  std::pair<int64_t, int64_t> blocks_for(const c10::SymInt& length) const {
    constexpr double kBitsOfRange = 1075, kBitsInABlock = 16;
    int64_t most = 1;
    while (most < (int64_t{1} << 32) && !TORCH_STATICALLY_KNOWN_TRUE(length.sym_le(most)))
      most *= 2;
    const double horizon = std::min(kBitsOfRange / bits_, double(most));
    // A longer block than the root of the horizon would only pad short lines.
    const double size = std::ceil(std::min(kBitsInABlock / bits_, std::sqrt(horizon)));
    return {int64_t(size), int64_t(std::ceil(horizon / size))};
  }

  // These two return the time from each value back to the one before.
  Tensor gaps_from_times(const Tensor& like, const Tensor& is_present, double longest) {
    steps_ = at::arange(1, like.sym_size(-1) + 1, like.options());
    times_ = packed(steps_ * is_present);
    const Tensor earlier_times = previous(times_);
    const Tensor gaps = (times_ - earlier_times).clamp(0, longest);
    presence = gaps.sign(), follows = gaps.minimum(earlier_times).sign();
    return gaps;
  }
  // This takes fewer ops, and gives no times and no `presence`. The first vacant place seems to
  // follow the last value, but it comes after every result.
  Tensor gaps_from_durations(const Tensor& like, double longest) {
    const Tensor durations = at::constant_pad_nd(packed(at::ones_like(like)), {-1, 0});
    const Tensor gaps = at::constant_pad_nd(durations, {2, -1}).clamp_max(longest);
    follows = gaps.sign();
    return gaps;
  }

  // After a gap, the division undoes part of the decay, as if less time had passed. This takes the
  // whole parts of those times as the slots, and returns the drift. That is a running sum of its
  // own, which stays below 1, since the rounding of the times grows along the line.
  Tensor move_slots_closer(const Tensor& gaps) {
    const Tensor intervals = gaps.addcdiv(divisor.log(), retained_.log(), -1).clamp(follows, gaps);
    slots_ = intervals.cumsum(-1).to(at::kLong);
    return (slots_ - previous(slots_) - intervals).cumsum(-1);
  }

  Tensor of_earlier_blocks(const Tensor& sums, const Tensor& taps) const {
    const Tensor totals = at::constant_pad_nd(sums, {1 - size_, 0, reach_, -1});
    return (totals.unfold(-2, reach_, 1) * taps).sum(-1);
  }
  Tensor with_earlier_blocks(const Tensor& terms, const Tensor& taps) const {
    const Tensor sums = terms.cumsum(-1);
    return sums + of_earlier_blocks(sums, taps);
  }

  const Decay& decay_;
  double bits_;  // -log2(r): the binary orders that a weight loses in one step.
  int64_t size_ = 0, reach_ = 0;
  Tensor retained_, taps_;  // r, and the weights of the earlier blocks
  Tensor steps_, ranks_;    // for each step, its time and the place of its latest value
  Tensor times_, slots_;    // for each place, its value's time and slot
  Tensor zeros_;            // one for each place, and for each slot
};

}  // namespace dimwise::moving::lowering
