// Takes the selected keys of several slices, converts them to values, and writes those to the
// plan's outputs together with their indices and interpolation weights.
#pragma once

#include "cpu/memory/box.h"
#include "cpu/select/keys.h"

namespace dimwise::DIMWISE_TARGET::selection {

template <class T, int64_t Capacity>
class ResultBuffer {
 public:
  using Key = typename KeysOf<T>::Key;

  ResultBuffer(const Ranking& ranking, const Plan& plan)
      : keys(ranking),
        wants_indices(plan.has(Ranking::kLowIndex)),
        plan_(plan),
        is_exact_(!is_real<T> && plan.has(Ranking::kValue) &&
                  is_integral(plan.operands[Ranking::kValue].dtype)) {}

  // Sets result i to the value `weight` of the way from found.low to found.high. An integer result
  // keeps its exact bits, since a float64 could not hold every int64.
  void set(int64_t i, const Range<Key>& found, double weight) {
    values_[i] = is_exact_ ? bit_cast<double>(int64_t(keys.value(found.low)))
                           : keys.between(found.low, found.high, weight);
    weights_[i] = weight;
  }
  // Sets `Count` floating-point results at once, on vectors. It sets no weights or indices.
  template <int Count>
  DIMWISE_INLINE void set_all(int64_t first, const Key* lows, const Key* highs, double weight) {
    Key bits[2][Count];
    for (int j = 0; j < Count; j += width_of<Vec<Key>>) {
      store(bits[0] + j, keys.bits(load<Vec<Key>>(lows + j)));
      if (weight > 0) store(bits[1] + j, keys.bits(load<Vec<Key>>(highs + j)));
    }
    for (int j = 0; j < Count; j += width_of<Doubles>) {
      const auto value = [&](int k) {
        return load<Doubles>(reinterpret_cast<const T*>(bits[k]) + j);
      };
      store(values_ + first + j, weight > 0 ? interpolated(value(0), value(1), weight) : value(0));
    }
  }
  void set_indices(int64_t i, int64_t low, int64_t high) { lows_[i] = low, highs_[i] = high; }
  void set_gap(int64_t i, double value) {
    values_[i] = value, weights_[i] = 0, set_indices(i, -1, -1);
  }

  // Writes the results to a box. `layout` gives the strides by which they were numbered in set().
  void write(const Box& box, View layout) {
    const auto write_one = [&](Slot slot, void* data, DType dtype) {
      layout.operand = {data, dtype};
      if (plan_.has(slot)) copy(View::of(plan_, slot, box), layout, box);
    };
    write_one(Ranking::kValue, values_, is_exact_ ? DType::Int64 : DType::Double);
    write_one(Ranking::kLowIndex, lows_, DType::Int64);
    write_one(Ranking::kHighIndex, highs_, DType::Int64);
    write_one(Ranking::kWeight, weights_, DType::Double);
  }

  const KeysOf<T> keys;
  const bool wants_indices;

 private:
  const Plan& plan_;
  bool is_exact_;
  double values_[Capacity], weights_[Capacity];
  int64_t lows_[Capacity], highs_[Capacity];
};

}  // namespace dimwise::DIMWISE_TARGET::selection
