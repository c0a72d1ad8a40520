// What the GPU's selection kernels share: one pass of a search over some positions, and the writing
// of a finished search to the outputs.
#pragma once

#include "cuda/group/job.h"
#include "cuda/select/search.h"

namespace dimwise::DIMWISE_TARGET::selection {

using grouped::Place;

template <class T>
struct SelectJob : grouped::Job {
  Ranking ranking;

  __device__ __forceinline__ double fraction(int64_t layer) const {
    return ranking.fraction_of(layout.operands, layer);
  }

  // Makes a search's next pass over every `stride`-th position in [begin, end).
  __device__ __forceinline__ ProbeCounts<T> count_around_probe(const Place& place, int64_t begin,
                                                               int64_t end, int stride,
                                                               const Search<T>& search) const {
    using Key = typename KeysOf<T>::Key;
    constexpr int kBatch = 8;
    const KeysOf<T> keys(ranking);
    const Operand& input = layout.operands[kInput];
    ProbeCounts<T> found;
    const auto take = [&]<int Count>(int64_t position, const T(&x)[Count]) {
      ProbeCounts<T, int> own;
      if (search.stage == search.kLocates) {
        DIMWISE_UNROLL
        for (int i = Count - 1; i >= 0; --i) {
          const Key key = keys.key(bit_cast<Key>(x[i]));
          if (key == search.low) own.firsts[0] = position + i * stride;
          if (key == search.high) own.firsts[1] = position + i * stride;
        }
      } else {
        DIMWISE_UNROLL
        for (int i = 0; i < Count; ++i) own.add(search.probe, keys.key(bit_cast<Key>(x[i])));
      }
      found.merge(found, own);
    };

    int64_t position = search.is_done() ? end : begin;
    const T* const line = static_cast<const T*>(input.data) + place.at[kInput];
    const bool is_plain = layout.reduced_rank == 0 && is_native(input, dtype_of<T>);
    const int64_t last = is_plain ? end - (kBatch - 1) * stride : position;
    DIMWISE_NO_UNROLL
    for (; position < last; position += kBatch * stride) {
      T x[kBatch];
      DIMWISE_UNROLL
      for (int i = 0; i < kBatch; ++i)
        x[i] = line[groups.step_at(position + i * stride) * layout.axes[kSteps].stride[kInput]];
      take(position, x);
    }
    DIMWISE_NO_UNROLL
    for (; position < end; position += stride) {
      const T x[] = {read_element<T>(input, at_step(place, kInput, groups.step_at(position)))};
      take(position, x);
    }
    return found;
  }

  __device__ __forceinline__ void advance(Search<T>& search, int64_t layer, int64_t count,
                                          const ProbeCounts<T>& counts) const {
    if (search.is_done()) return;
    search.advance(ranking, fraction(layer), layout.operands[Ranking::kLowIndex].data != nullptr,
                   count, counts);
  }

  // Merges the counts of the whole team, and returns them to each of its threads.
  __device__ __forceinline__ ProbeCounts<T> shared(const ProbeCounts<T>& own) const {
    return from_depth(0, merge_team(own, own, teams));
  }

  // Writes a finished search to the outputs. at(slot) gives the offset in each.
  template <class At>
  __device__ __forceinline__ void write(const Search<T>& search, const At& at) const {
    const auto put = [&](Slot slot, auto value) {
      if (layout.operands[slot].data) write_converted(layout.operands[slot], at(slot), value);
    };
    const KeysOf<T> keys(ranking);
    if (!is_real<T> && is_integral(layout.operands[Ranking::kValue].dtype)) {
      put(Ranking::kValue, int64_t(keys.value(search.low)));
    } else {
      put(Ranking::kValue,
          search.is_gap ? search.weight : keys.between(search.low, search.high, search.weight));
    }
    // The clamp keeps the read in bounds if the input was modified during the search.
    const auto step = [&](int k) {
      return search.is_gap ? -1 : groups.step_at(min(search.firsts[k], groups.steps - 1));
    };
    put(Ranking::kLowIndex, step(0)), put(Ranking::kHighIndex, step(1));
    put(Ranking::kWeight, search.is_gap ? 0 : search.weight);
  }
  __device__ __forceinline__ void write(const Search<T>& search, const Place& place, int64_t group,
                                        int64_t layer) const {
    if (place.writes) write(search, [&](Slot slot) { return at_group(place, slot, group, layer); });
  }
};

}  // namespace dimwise::DIMWISE_TARGET::selection
