// What the GPU's selection kernels share: reading an input of any dtype and strides as keys,
// finding the groups of a range of sizes, and writing a result.
//
// The kernels are compiled once for each width of key. A load yields a word: the bits of the float,
// double or 64-bit integer that stands for the element. Every kernel pads its keys with the highest
// one, which changes the rank of no other.
#pragma once

#include "core/select.h"
#include "cuda/memory/access.h"
#include "cuda/select/slices.h"
#include "cuda/select/warp.h"

namespace dimwise::DIMWISE_TARGET::selection {

// Consecutive positions of one slice, whose first step is at offset `origin` of the input.
struct Run {
  int64_t origin, begin, size;
};

// The keys at a target's rank and at the next, or twice the first if the next has no weight.
template <class Key>
struct KeyPair {
  Key low, high;
};

template <class Key>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(Key);
  Key keys[kSize];
};

// How many of first, first + stride, and so on, are below `count`. The stride is a power of two,
// and exceeds `first`.
__device__ __forceinline__ int share_of(int count, int first, int stride) {
  return (count - first + stride - 1) >> (bit_width(uint32_t(stride)) - 1);
}

// The groups with more than `above` steps and at most `most`. The host does not know which those
// are, so a launch has a candidate for each group, or one for every `spacing` positions if that is
// fewer. Each group of the class covers at least one such position.
struct SizeClass {
  int64_t above = -1, most = 0, spacing = 0, candidates = 1;

  SizeClass(const Groups& groups, int64_t above, int64_t most)
      : above(above), most(most), candidates(groups.count) {
    if (above > 0 && ceil_div(groups.steps, above) < groups.count)
      spacing = above, candidates = ceil_div(groups.steps, above);
  }

  // The group at a position, or -1 if there is none.
  __device__ __forceinline__ static int64_t group_at(const Groups& groups, int64_t position) {
    if (!groups.offsets) return 0;
    const int64_t group = groups.search(0, position, [&](int64_t g) { return groups.start(g); });
    return group < groups.count && groups.start(group) <= position ? group : -1;
  }

  // The group that a candidate stands for, or -1 if there is none.
  __device__ __forceinline__ int64_t group_of(const Groups& groups, int64_t candidate) const {
    if (!groups.offsets) return 0;
    int64_t group = candidate;
    if (spacing > 0) {
      group = group_at(groups, candidate * spacing);
      if (group < 0 || groups.start(group) <= (candidate - 1) * spacing) return -1;
    }
    const int64_t size = groups.size(group);
    return above < size && size <= most ? group : -1;
  }
};

template <class Key>
struct Job : Slices {
  using Real = std::conditional_t<sizeof(Key) == 4, float, double>;
  using Span = std::make_unsigned_t<Key>;
  static constexpr Key kLowest = KeysOf<Real>::kLowest, kHighest = KeysOf<Real>::kHighest;

  Groups groups;
  Ranking ranking;
  // The target among this many numbers, if `q` is a number. It spares short slices the arithmetic.
  int64_t usual_size = -1;
  Target usual_target{};
  // Whether positions lie a fixed distance apart, which then fits `step_bytes`.
  bool has_even_steps;
  uint32_t step_bytes;

  Job(const Ranking& ranking, const Groups& groups, const Plan& plan, int64_t usual)
      : Slices(plan, kInput), groups(groups), ranking(ranking) {
    const int64_t bytes = step_stride(kInput) * size_of(input().dtype);
    step_bytes = uint32_t(bytes);
    has_even_steps = !groups.order && layout.reduced_rank == 0 && bytes == step_bytes;
    if (!plan.has(Ranking::kFractions))
      usual_size = usual, usual_target = ranking.target(usual, 0, ranking.fraction);
  }

  DIMWISE_INLINE bool wants(Slot slot) const { return layout.operands[slot].data != nullptr; }
  DIMWISE_INLINE bool has_integer_keys() const {
    return sizeof(Key) == 8 && is_integral(ranking.dtype);
  }

  __device__ __forceinline__ Key key(Key word) const {
    if constexpr (sizeof(Key) == 4) {
      // This is KeysOf::key() in four instructions rather than six.
      const Key ordered = word < 0 ? kLowest - word : word;
      return is_nan(bit_cast<float>(word)) ? kHighest : ordered;
    } else {
      if (has_integer_keys()) return Key(KeysOf<int64_t>(ranking).key(int64_t{word}));
      return KeysOf<Real>(ranking).key(word);
    }
  }
  __device__ __forceinline__ Key padding_word() const {
    return has_integer_keys() ? key(kHighest) : kHighest;
  }

  // The target among `size` keys, of which `highest` are kHighest.
  __device__ __forceinline__ Target target(int64_t size, int64_t highest, int64_t layer) const {
    if (size == usual_size && highest == 0) return usual_target;
    double q = ranking.fraction;
    if (wants(Ranking::kFractions)) {
      q = read_element<double>(layout.operands[Ranking::kFractions], layer);
      if (!(q >= 0 && q <= 1)) {
        fail("quantile() q values must be in the range [0, 1]");
        __builtin_unreachable();  // so that no register is saved around the call
      }
    }
    return ranking.target(size, has_integer_keys() ? 0 : highest, q);
  }

  // A whole group of a slice. Group -1 gives an empty run.
  __device__ __forceinline__ Run run_of(int64_t slice, int64_t group) const {
    if (group < 0) return {};
    return {offsets_of(slice)[kInput], groups.start_or_end(group), groups.size(group)};
  }

  // Loads the words at places first, first + stride, and so on, of a run that is not empty. Places
  // past its end give padding. Where the steps are evenly spaced, all the loads are in flight
  // together.
  template <int N>
  __device__ __forceinline__ void load(const Run& run, int first, int stride,
                                       Key (&words)[N]) const {
    const int left = int(run.size) - first;
    if (has_even_steps) {
      fetch(words, run.origin + run.begin * step_stride(kInput), first, stride, int(run.size) - 1);
    } else {
      DIMWISE_UNROLL
      for (int k = 0; k < N; k += kGathered) {
        const Gathered some =
            gather(run.origin, run.begin + first + k * stride, stride, left - k * stride);
        DIMWISE_UNROLL
        for (int i = 0; i < kGathered; ++i) words[k + i] = some.words[i];
      }
    }
    if (!is_native(input(), ranking.dtype)) decode(words);
    if ((N - 1) * stride < left) return;
    DIMWISE_UNROLL
    for (int k = 0; k < N; ++k) words[k] = k * stride < left ? words[k] : padding_word();
  }

  // Starts to copy the word at each place i = first, first + stride, and so on, to tile[i] in
  // shared memory. The caller must then call wait_for_copies().
  __device__ __forceinline__ void stage(const Run& run, int first, int stride, Key* tile) const {
    const int size = int(run.size);
    if (layout.reduced_rank > 0 || !is_native(input(), ranking.dtype))
      return stage_through_registers(run, first, stride, tile);
    const Key* from = static_cast<const Key*>(input().data) + run.origin;
    const int64_t step = step_stride(kInput);
    if (groups.order) {
      DIMWISE_PATH("keys staged in a sort's order");
      for (int i = first; i < size; i += kGathered * stride) {
        int64_t steps[kGathered];
        DIMWISE_UNROLL
        for (int k = 0; k < kGathered; ++k)
          steps[k] = groups.step_at(run.begin + min(i + k * stride, size - 1));
        DIMWISE_UNROLL
        for (int k = 0; k < kGathered; ++k) {
          if (i + k * stride < size) copy_async(tile + i + k * stride, from + steps[k] * step);
        }
      }
      return;
    }
    from += (run.begin + first) * step;
    Key* to = tile + first;
    const int64_t apart = stride * step;
    in_batches<4>(share_of(size, first, stride), [&](int) {
      copy_async(to, from);
      to += stride, from += apart;
    });
  }

  // Like stage(), to an aligned tile. A dense and aligned run moves in packs, so a word may be
  // copied by another of the `stride` threads.
  __device__ __forceinline__ void stage_in_packs(Run run, int first, int stride, Key* tile) const {
    const Key* const from = static_cast<const Key*>(input().data) + run.origin + run.begin;
    if (has_even_steps && step_stride(kInput) == 1 && is_native(input(), ranking.dtype) &&
        reinterpret_cast<uintptr_t>(from) % sizeof(Pack<Key>) == 0) {
      DIMWISE_PATH("keys staged in packs");
      const int packs = int(run.size) / Pack<Key>::kSize, done = packs * Pack<Key>::kSize;
      in_batches<4>(share_of(packs, first, stride), [&](int turn) {
        const int pack = first + turn * stride;
        copy_async(reinterpret_cast<Pack<Key>*>(tile) + pack,
                   reinterpret_cast<const Pack<Key>*>(from) + pack);
      });
      run.begin += done, run.size -= done, tile += done;
    }
    stage(run, first, stride, tile);
  }

  // stage() for any dtype and steps, and to any memory. It needs no wait.
  __device__ __forceinline__ void stage_through_registers(const Run& run, int first, int stride,
                                                          Key* tile) const {
    DIMWISE_PATH("keys staged through registers");
    constexpr int kBatch = 8;
    DIMWISE_NO_UNROLL
    for (int i = first; i < int(run.size); i += kBatch * stride) {
      Key words[kBatch];
      load(run, i, stride, words);
      DIMWISE_UNROLL
      for (int k = 0; k < kBatch; ++k) {
        if (i + k * stride < int(run.size)) tile[i + k * stride] = words[k];
      }
    }
  }

  // The offsets of one result in the outputs.
  __device__ __forceinline__ Offsets result_of(int64_t slice, int64_t group, int64_t layer) const {
    Offsets at = offsets_of(slice);
    if (groups.offsets) at.advance(groups.stride, group);
    if (ranking.layers > 1) at.advance(groups.layer_stride, layer);
    return at;
  }

  // The result among `size` keys, of which `highest` are kHighest.
  __device__ __forceinline__ double value(const Target& target, const KeyPair<Key>& keys,
                                          int64_t size, int64_t highest) const {
    if (target.rank < 0) return ranking.in_a_gap(size, has_integer_keys() ? 0 : highest);
    if (has_integer_keys())
      return KeysOf<int64_t>(ranking).between(keys.low, keys.high, target.weight);
    return KeysOf<Real>(ranking).between(keys.low, keys.high, target.weight);
  }

  // Writes that result, with its indices and weight if they are wanted. first_of(side, key) gives
  // the first position that holds the low key (side 0) or the high one. It is called only if
  // indices are wanted, and by threads that do not write too, so it may contain a barrier.
  template <class FirstOf>
  __device__ __forceinline__ void write(bool writes, const Offsets& at, const Target& target,
                                        const KeyPair<Key>& keys, int64_t size, int64_t highest,
                                        const FirstOf& first_of) const {
    const bool is_gap = target.rank < 0;
    int64_t steps[2] = {-1, -1};
    if (wants(Ranking::kLowIndex) && !is_gap) {
      // The clamp keeps the read in bounds if the input was modified during the call.
      DIMWISE_NO_UNROLL
      for (int side = 0; side < (keys.high == keys.low ? 1 : 2); ++side) {
        const int64_t position = first_of(side, side == 0 ? keys.low : keys.high);
        steps[1] = groups.step_at(min(position, groups.steps - 1));
        if (side == 0) steps[0] = steps[1];
      }
    }
    if (!writes) return;

    const Operand& values = layout.operands[Ranking::kValue];
    if (!is_gap && keys.low == keys.high && is_native(values, ranking.dtype)) {
      static_cast<Key*>(values.data)[at[Ranking::kValue]] =
          has_integer_keys() ? key(keys.low) : KeysOf<Real>(ranking).bits(keys.low);
    } else if (has_integer_keys() && is_integral(values.dtype)) {
      write_converted(values, at[Ranking::kValue], int64_t{key(keys.low)});
    } else {
      write_element<Real>(values, at[Ranking::kValue], value(target, keys, size, highest));
    }
    const auto put = [&]<class T>(Slot slot, T value) {
      if (wants(slot)) write_element<T>(layout.operands[slot], at[slot], value);
    };
    put(Ranking::kLowIndex, steps[0]), put(Ranking::kHighIndex, steps[1]);
    put(Ranking::kWeight, target.weight);
  }

 private:
  DIMWISE_INLINE const Operand& input() const { return layout.operands[kInput]; }

  // Calls f(elements) with the input's memory as unsigned integers of its elements' size.
  template <class F>
  __device__ __forceinline__ void with_elements(const F& f) const {
    const int64_t bytes = size_of(input().dtype);
    if (bytes == sizeof(Key)) return f(static_cast<const Span*>(input().data));
    if constexpr (sizeof(Key) == 8) {
      f(static_cast<const uint32_t*>(input().data));
    } else {
      bytes == 2 ? f(static_cast<const uint16_t*>(input().data))
                 : f(static_cast<const uint8_t*>(input().data));
    }
  }

  // Puts the bits of the element at step first + k * stride from `origin`, or at step `last` if
  // that is less, into the low end of words[k]. An address takes one 32-bit multiply-add.
  template <int N>
  __device__ __forceinline__ void fetch(Key (&words)[N], int64_t origin, int first, int stride,
                                        int last) const {
    with_elements([&]<class Bits>(const Bits* elements) {
      const char* const start = reinterpret_cast<const char*>(elements + origin);
      DIMWISE_UNROLL
      for (int k = 0; k < N; ++k) {
        const auto step = uint32_t(min(first + k * stride, last));
        words[k] = Key(*reinterpret_cast<const Bits*>(start + uint64_t{step} * step_bytes));
      }
    });
  }

  static constexpr int kGathered = 4;
  struct Gathered {
    Key words[kGathered];
  };
  // fetch() for steps that are in a sort's order or count through several dims. Of the positions
  // from `position` on, `left` exist.
  __device__ __attribute__((noinline)) Gathered gather(int64_t origin, int64_t position, int stride,
                                                       int left) const {
    Gathered some{};
    if (left <= 0) return some;
    int64_t offsets[kGathered];
    DIMWISE_UNROLL
    for (int k = 0; k < kGathered; ++k)
      offsets[k] = groups.step_at(position + min(k * stride, left - 1));
    DIMWISE_UNROLL
    for (int64_t& offset : offsets)
      offset = layout.reduced_rank > 0 ? offset_across_dims(offset) : offset * step_stride(kInput);
    with_elements([&](const auto* elements) {
      DIMWISE_UNROLL
      for (int k = 0; k < kGathered; ++k) some.words[k] = Key(elements[origin + offsets[k]]);
    });
    return some;
  }

  // Turns fetched elements into words.
  template <int N>
  __device__ __forceinline__ void decode(Key (&words)[N]) const {
    using Dtypes =
        std::conditional_t<sizeof(Key) == 4,
                           Types<Half, BFloat16, Bool, uint8_t, int8_t, uint16_t, int16_t, float>,
                           Types<int32_t, uint32_t, int64_t, uint64_t, double>>;
    visit_type(Dtypes{}, input().dtype, [&]<class Stored>() {
      DIMWISE_UNROLL
      for (Key& word : words) {
        Stored element;
        memcpy(&element, &word, sizeof element);
        element = resolve(element, false, input().negated);
        word = has_integer_keys() ? convert<Key>(element) : bit_cast<Key>(convert<Real>(element));
      }
    });
  }

  // The offset of a step that counts through several dims. Its divisions keep it out of line.
  __device__ __attribute__((noinline)) int64_t offset_across_dims(int64_t step) const {
    DIMWISE_PATH("keys of several dims");
    const Axis& fastest = layout.axes[kSteps];
    return moved(layout.reduced_offsets(step / fastest.size), fastest, step % fastest.size)[kInput];
  }
};

// The first of `size` keys that equals `key`.
template <class Key>
__device__ __forceinline__ int first_holder(const Key* keys, int size, Key key) {
  int from_end = 0;
  in_batches<4>(size, [&](int i) { from_end = keys[size - 1 - i] == key ? i : from_end; });
  return size - 1 - from_end;
}

// The distance between the slices of a tile in shared memory, each of `size` words, if `lanes`
// lanes of a warp work along each. An odd multiple of `lanes` gives every lane its own bank.
inline int pitch_for(int64_t size, int lanes) { return int(ceil_div(size, lanes) | 1) * lanes; }

}  // namespace dimwise::DIMWISE_TARGET::selection
