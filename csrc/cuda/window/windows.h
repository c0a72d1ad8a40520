// One block's work in the window engine: it stages the steps of a tile's windows, and computes the
// tile's results, as WindowSplit lays out. Every thread of the block must call these functions.
//
// The steps come from a source, which may read them from memory or compute them. It has
//
//   stage(from, count, at)   puts that range of the line's steps at position `at` of its tile
//   wait()                   after which they can be read
//   steps(begin, end)        the thread's slice of the tile, of which that range is inside the line
#pragma once

#include "cuda/window/operands.h"

namespace dimwise::DIMWISE_TARGET {

// The steps that a block needs: those that it stages, and those that it only totals.
struct NeededSteps {
  int64_t first;  // the step at position 0 of the tile
  int staged;
  int64_t gap_begin, gap_end;

  __device__ __forceinline__ static NeededSteps for_results(const WindowSplit& split, int64_t first,
                                                            int count) {
    const int64_t start = first + split.first, gap_begin = start + split.before_gap();
    return {start, split.in_whole_stretches(count) + split.window - 1, gap_begin,
            gap_begin + split.gap};
  }
  __device__ __forceinline__ static NeededSteps for_segment(const WindowSplit& split, int segment) {
    const int64_t start = split.origin + segment * split.segment;
    return {start, 0, start, start + split.segment};
  }
};

// Merges the states of a team's threads, in order, into `total`.
template <class A>
__device__ __attribute__((noinline)) void merge_team_into(StateOf<A>& total, A accumulator,
                                                          Teams teams, StateOf<A> own) {
  const MergeOf<A, false> merger{accumulator};
  own = merge_team(merger, own, teams);
  if (teams.along() == 0) merger.merge(total, own);
  __syncthreads();  // before the total is read, or the steps are overwritten
}

// Each of the next two gives a thread's share of `count` things, which are adjacent.

template <class A>
__device__ __attribute__((noinline)) StateOf<A> total_share_of_steps(A accumulator, Teams teams,
                                                                     StepsOf<A> steps, int count) {
  const int share = ((count + teams.depth() - 1) >> teams.depth_bits) | 1;
  const int skipped = teams.along() * share;
  return total_steps<4>(accumulator, steps.from(skipped), min(share, count - skipped));
}

template <class A>
__device__ __attribute__((noinline)) StateOf<A> total_share_of_segments(A accumulator, Teams teams,
                                                                        const StateOf<A>* totals,
                                                                        int64_t apart,
                                                                        int64_t count) {
  DIMWISE_PATH("a gap of segments");
  const int64_t share = (count + teams.depth() - 1) >> teams.depth_bits;
  const int64_t begin = teams.along() * share, end = min(begin + share, count);
  StateOf<A> own = begin < end ? totals[begin * apart] : accumulator.template empty<double>();
  DIMWISE_NO_UNROLL
  for (int64_t k = begin + 1; k < end; ++k)
    own = merged_out_of_line(accumulator, own, totals[k * apart]);
  return own;
}

// An accumulator's windows over one block's slices.
template <Slides A, bool MayHaveGap = true>
struct BlockWindows {
  using State = StateOf<A>;

  const A& accumulator;
  const WindowSplit& split;
  const WindowBlock& block;
  int term = 0;  // which of the sets of segments' totals it uses

  template <class Source>
  __device__ __forceinline__ StepsOf<A> stage(Source& source, const NeededSteps& needed) const {
    if constexpr (MayHaveGap) {
      stage_around_gap(source, needed);
    } else {
      source.stage(needed.first, needed.staged, 0);
    }
    source.wait();
    return steps_of(source, needed);
  }

  // Writes the total of the segment that stage() was given.
  __device__ __forceinline__ void save_segment() const {
    if (block.slice.exists && block.teams.along() == 0)
      *segment_total(block.mine.part) = gap_total();
  }

  // Gives `count` results to the sink.
  template <class Sink>
  __device__ __forceinline__ void slide(const StepsOf<A>& steps, int count,
                                        const Sink& sink) const {
    const int stretch = int(split.stretch.value);
    const int stretches = block.slice.exists ? split.stretches_in(count) : 0;
    if (split.chunks > 0) {
      const int chunks = stretches > 0 ? stretches + split.chunks - 1 : 0;
      total_chunks(steps.from(kLongestStretch - 1 + split.loose), chunks);
      if (split.group.value > 1) scan_groups(chunks);
    }
    DIMWISE_NO_UNROLL
    for (int j = block.teams.along(); j < stretches; j += block.teams.depth()) {
      const StepsOf<A> own = steps.from(j * stretch);
      State core = total_steps<3>(accumulator, own.from(stretch - 1), split.loose);
      if (split.chunks > 0) merge_chunks(core, j);
      slide_stretch(accumulator, own, split, min(count - j * stretch, stretch), core,
                    sink.from(j * stretch));
    }
  }

 private:
  static constexpr int kWords = sizeof(State) / sizeof(double);
  struct Words {
    double of[kWords];
  };

  // A state for each of a slice's chunks. Each word has a layer of its own, to spread the banks.
  struct ChunkStates {
    SharedSpan<double> first_word;
    int layer_bytes;

    __device__ __forceinline__ double& word(int chunk, int w) const {
      return in_shared<double>(first_word.first + chunk * first_word.apart + w * layer_bytes);
    }
    __device__ __forceinline__ State load(int chunk) const {
      Words words;
      DIMWISE_UNROLL
      for (int w = 0; w < kWords; ++w) words.of[w] = word(chunk, w);
      return bit_cast<State>(words);
    }
    __device__ __forceinline__ void store(int chunk, const State& state) const {
      const Words words = bit_cast<Words>(state);
      DIMWISE_UNROLL
      for (int w = 0; w < kWords; ++w) word(chunk, w) = words.of[w];
    }
  };
  // The total from a chunk to the end of its group, or from the group's start to the chunk.
  __device__ __forceinline__ ChunkStates states(bool are_prefixes) const {
    const int layer = are_prefixes && split.group.value > 1 ? kWords : 0;
    return {split.states.span(block.slice, layer), split.states.layer_bytes};
  }

  __device__ __forceinline__ State& gap_total() const {
    const int slice =
        (block.teams.index_in_block() << block.teams.width_bits) + block.teams.across();
    return in_shared<State>(split.gap_totals + slice * int{sizeof(State)});
  }
  __device__ __forceinline__ State* segment_total(int64_t segment) const {
    return reinterpret_cast<State*>(split.totals) +
           (term * split.segments + segment) * block.call.slices + block.slice_number();
  }
  __device__ __forceinline__ void take_into_gap(const State& own) const {
    merge_team_into(gap_total(), accumulator, block.teams, own);
  }
  // Returns the staged steps, with the positions in the tile at which the line begins and ends.
  __device__ __forceinline__ StepsOf<A> steps_of(const auto& source,
                                                 const NeededSteps& needed) const {
    const auto position_of = [&](int64_t step) {
      if constexpr (MayHaveGap)
        step -= clamp(step, needed.gap_begin, needed.gap_end) - needed.gap_begin;
      return int(clamp(step - needed.first, int64_t{0}, int64_t{needed.staged}));
    };
    return source.steps(position_of(0), position_of(block.call.length()));
  }

  // Totals the gap, and then stages the steps on either side of it. One loop does all of that,
  // so that a source's stage(), which can be a whole window pass, is inlined only once.
  template <class Source>
  __device__ __forceinline__ void stage_around_gap(Source& source,
                                                   const NeededSteps& needed) const {
    int64_t next = 0, gap_end = 0, first_segment = 0, segments = 0;
    if (split.gap > 0) {
      if (block.teams.along() == 0) gap_total() = accumulator.template empty<double>();
      next = max(needed.gap_begin, split.origin);
      gap_end = min(needed.gap_end, split.origin + split.segments * split.segment);
      if (split.totals && needed.staged > 0 && next < gap_end) {
        first_segment = (next - split.origin + split.segment - 1) / split.segment;
        segments = (gap_end - split.origin) / split.segment - first_segment;
      }
    }
    DIMWISE_NO_UNROLL
    for (int at = 0; next < gap_end || at < needed.staged;) {
      const int64_t stop = segments > 0 ? split.origin + first_segment * split.segment : gap_end;
      const bool is_in_gap = next < gap_end;
      if (is_in_gap && next == stop) {
        take_into_gap(total_share_of_segments(accumulator, block.teams,
                                              segment_total(first_segment), block.call.slices,
                                              block.slice.exists ? segments : 0));
        next += segments * split.segment, segments = 0;
        continue;
      }
      const int count = is_in_gap                  ? int(min(stop - next, int64_t{split.piece()}))
                        : at == 0 && split.gap > 0 ? split.before_gap()
                                                   : needed.staged - at;
      const int64_t from = is_in_gap ? next : needed.first + (at > 0 ? at + split.gap : 0);
      source.stage(from, count, at);
      if (is_in_gap) {
        DIMWISE_PATH("a gap of steps");
        source.wait();
        const NeededSteps loose{from, block.slice.exists ? count : 0, from, from};
        take_into_gap(
            total_share_of_steps(accumulator, block.teams, steps_of(source, loose), count));
        next += count;
      } else {
        at += count;
      }
    }
  }

  __device__ __forceinline__ void total_chunks(const StepsOf<A>& steps, int chunks) const {
    DIMWISE_PATH("a core of chunks");
    DIMWISE_NO_UNROLL
    for (int chunk = block.teams.along(); chunk < chunks; chunk += block.teams.depth()) {
      State total = total_steps<kLongestStretch>(accumulator, steps.from(chunk * kLongestStretch),
                                                 kLongestStretch);
      // The gap lies just before the one chunk that every core has.
      if (MayHaveGap && split.gap > 0 && chunk == split.chunks - 1)
        total = merged_out_of_line(accumulator, gap_total(), total);
      states(false).store(chunk, total);
      if (split.group.value > 1) states(true).store(chunk, total);
    }
    __syncthreads();
  }

  // Two threads scan each group, one in each direction.
  __device__ __forceinline__ void scan_groups(int chunks) const {
    DIMWISE_PATH("groups of chunks");
    const int group = int(split.group.value);
    DIMWISE_NO_UNROLL
    for (int task = block.teams.along(); task / 2 * group < chunks; task += block.teams.depth()) {
      const bool is_forwards = task % 2 == 0;
      const ChunkStates scanned = states(is_forwards);
      const int first = task / 2 * group, last = min(first + group, chunks) - 1;
      int chunk = is_forwards ? first : last;
      State total = scanned.load(chunk);
      DIMWISE_NO_UNROLL
      for (int left = last - first; left > 0; --left) {
        chunk += is_forwards ? 1 : -1;
        State later = scanned.load(chunk);
        if (A::kOrdered && !is_forwards) {
          const State earlier = later;
          later = total, total = earlier;
        }
        MergeOf<A>{accumulator}.merge(total, later);
        scanned.store(chunk, total);
      }
    }
    __syncthreads();
  }

  // Merges the chunks from `first` on into a core: a suffix of one group, then whole groups, and a
  // prefix of the last.
  __device__ __forceinline__ void merge_chunks(State& core, int first) const {
    const int group = int(split.group.value), end = first + split.chunks;
    uint32_t number = first;
    int chunk = first - int(split.group.divide_in_place(number));
    State next = states(false).load(first);
    DIMWISE_NO_UNROLL
    for (;;) {
      MergeOf<A>{accumulator}.merge(core, next);
      chunk += group;
      if (chunk >= end) return;
      next = states(true).load(min(chunk + group, end) - 1);
    }
  }
};

// Starts a kernel's shared memory with room for merge_team(), which only a gap needs.
inline SharedBytes shared_for_merges(const WindowTiling& tiling, size_t state_bytes) {
  SharedBytes shared;
  if (tiling.has_gaps) shared.reserve(exchanged_states(tiling.teams) * int64_t(state_bytes));
  return shared;
}

}  // namespace dimwise::DIMWISE_TARGET
