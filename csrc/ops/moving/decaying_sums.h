// Lowers the sums of an ewm, h[t] = r h[t - 1] + b[t], to a fixed number of ops along the last dim.
//
// Time is cut into blocks. Within one, the terms are multiplied by r^-t, so that their decaying sum
// is a cumsum() in those units. A block is short enough for that to stay in range. It then adds the
// totals of the blocks before it, as far back as a float64 can hold their weights.
//
// That needs the same factor r at each step, which gaps would spoil. So the data takes three forms:
//
//   steps    as it is given
//   values   the present steps alone, packed from place 1 on
//   slots    those values again, each as far from the last as its weights have decayed meanwhile
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/maximum.h>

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
      : decay_(decay), bits_(-std::log2(1 - decay.alpha)) {
    const c10::SymInt length = like.sym_size(-1);
    at::SymDimVector shape(like.sym_sizes());
    shape.back() = length + 1;
    no_values_ = like.new_zeros_symint(shape);
    ranks_ = is_present.cumsum(-1, at::kLong);
    steps_ = at::arange(1, shape.back(), like.options());
    times_ = packed(steps_ * is_present);
    const Tensor earlier_times = previous(times_);
    const double longest = decay.ignores_nan ? 1 : std::floor(-std::log2(decay.min_decay) / bits_);
    const Tensor gaps = (times_ - earlier_times).clamp(0, longest);
    presence_ = gaps.sign();

    retained_ = traced::on_device_of(like, traced::exact_constant(1 - decay.alpha));
    Tensor own = presence_;
    Tensor slots =
        decay.adjusts ? gaps.cumsum(-1, at::kLong) : unadjusted(gaps, earlier_times, own);

    const auto [size, reach] = blocks_for(length);
    size_ = size, reach_ = reach;
    // Each block has a spare slot at its end, so that a sum of previous() terms totals them all. A
    // spare block tells the tracer that their number is not 1, which it would have to guard on.
    slots_ = slots + slots.div(size, "trunc");
    shape.back() = (length / size + (length.maybe_as_int() ? 1 : 2)) * (size + 1);
    no_slots_ = like.new_zeros_symint(shape);
    units_ = retained_.pow(at::arange(0, -size - 1, -1, like.options()));
    taps_ = retained_.pow(at::arange(reach * size, 0, -size, like.options()));
    weights_ = placed(own) * units_;
  }

  // From steps to values, and back. An absent step must be 0, since it is added to the value
  // before.
  Tensor packed(const Tensor& steps) const { return no_values_.scatter_add(-1, ranks_, steps); }
  Tensor unpacked(const Tensor& values) const { return values.gather(-1, ranks_); }
  // From values to slots, which have a dim of blocks, and back. A vacant place must be 0.
  Tensor placed(const Tensor& values) const {
    return no_slots_.scatter_add(-1, slots_, values).unflatten(-1, {-1, size_ + 1});
  }
  Tensor at_values(const Tensor& slots) const { return slots.flatten(-2).gather(-1, slots_); }

  // These two have an element for each place of the packed values.
  Tensor is_vacant() const { return presence_ == 0; }
  Tensor changes(const Tensor& values) const { return (values - previous(values)) * presence_; }

  // The weight of each slot's value, in the slot's unit.
  const Tensor& weights() const { return weights_; }
  // The decaying sums of terms that are in the slots' units, or in the squares of those.
  Tensor running(const Tensor& terms) const { return with_earlier_blocks(terms, taps_); }
  Tensor running_products(const Tensor& terms) const {
    return with_earlier_blocks(terms, taps_ * taps_);
  }

  // Takes sums out of their units, and lets them decay through each gap.
  Tensor faded_at_steps(const Tensor& sums) const {
    Tensor found = unpacked(at_values(sums / units_));
    if (decay_.ignores_nan) return found;
    return found * at::maximum(retained_.pow(steps_ - unpacked(times_)),
                               traced::exact_constant(decay_.min_decay));
  }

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

  // Without `adjust`, the weights are divided by their total at each value. After a gap that undoes
  // part of the decay, as if less time had passed. Returns the whole slots of those times, and
  // multiplies `own` by each value's weight and by the decay that its fraction of a slot stands
  // for.
  Tensor unadjusted(const Tensor& gaps, const Tensor& earlier_times, Tensor& own) const {
    const Tensor alpha = traced::exact_constant(decay_.alpha);
    const Tensor total = retained_.pow(gaps) + alpha;
    own = own * (alpha / total).masked_fill(earlier_times == 0, 1);
    if (decay_.ignores_nan) return gaps.cumsum(-1, at::kLong);
    const Tensor intervals = (gaps - total.log() / retained_.log()).clamp_min(1) * presence_;
    const Tensor times = intervals.cumsum(-1);
    Tensor slots = times.to(at::kLong);
    const Tensor rounded_off = (intervals - (times - previous(times))).cumsum(-1);
    own = own * retained_.pow(slots - times - rounded_off);
    return slots;
  }

  Tensor with_earlier_blocks(const Tensor& terms, const Tensor& taps) const {
    const Tensor sums = terms.cumsum(-1);
    const Tensor totals = at::constant_pad_nd(sums, {-size_, 0, reach_, -1});
    return sums + (totals.unfold(-2, reach_, 1) * taps).sum(-1);
  }

  const Decay& decay_;
  double bits_;  // -log2(r): the binary orders that a weight loses in one step.
  int64_t size_ = 0, reach_ = 0;
  Tensor retained_;                  // r
  Tensor steps_, ranks_;             // for each step, its time and the place of its latest value
  Tensor times_, presence_, slots_;  // for each place: its value's time, 1 or 0, and its slot
  Tensor no_values_, no_slots_;      // zeros
  Tensor units_, taps_;              // r^-t within a block, and the weights of the earlier blocks
  Tensor weights_;
};

}  // namespace dimwise::moving::lowering
