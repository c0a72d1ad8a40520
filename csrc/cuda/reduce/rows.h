// Reduces dense rows straight from global memory to their outputs, in one kernel. A thread loads a
// batch of 16-byte packs into its registers and hands them to the accumulator. The loop has no
// barrier, so while one warp computes, the loads of the SM's other warps are in flight.
//
// Packs are counted from the tensor's first element, not from an address. So each element goes to
// the same thread, and the result has the same bits, wherever the tensor lies. A tensor that itself
// starts inside 16 bytes has the same packs, loaded an element at a time.
#pragma once

#include "cuda/atomics.h"
#include "cuda/collectives.h"
#include "cuda/memory/tile.h"
#include "cuda/reduce/outputs.h"
#include "cuda/reduce/row_tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A batch of packs in a thread's registers. They are kept as the loaded words, so that two 16-bit
// elements share a register.
template <class T>
class Batch {
 public:
  static constexpr int kPack = kPackBytes / sizeof(T), kPacks = packs_in_a_batch(sizeof(T));

  int length;

  // Loads `count` packs that are `lanes` packs apart. All loads are issued before any is used.
  __device__ __forceinline__ Batch(const T* first, int lanes, int count) : length(count * kPack) {
    const auto load = [&](const auto& pack_at) {
      DIMWISE_UNROLL
      for (int k = 0; k < kPacks; ++k) {
        if (k == 0 || k * kPack < length) packs_[k] = pack_at(first);
        first += lanes * kPack;
      }
    };
    if (uintptr_t(first) % kPackBytes == 0) {
      DIMWISE_PATH("stream packs");
      load([](const T* at) { return *reinterpret_cast<const Word<kPackBytes>*>(at); });
    } else {
      DIMWISE_PATH("stream elements");
      load([](const T* at) {
        Elements elements;
        DIMWISE_UNROLL
        for (int i = 0; i < kPack; ++i) elements.of[i] = at[i];
        return bit_cast<Word<kPackBytes>>(elements);
      });
    }
  }

  __device__ __forceinline__ T operator()(int i) const {
    if constexpr (sizeof(T) == 2) {
      return {uint16_t(packs_[i / kPack].pieces[i % kPack / 2] >> i % 2 * 16)};
    } else {
      return bit_cast<Elements>(packs_[i / kPack]).of[i % kPack];
    }
  }

 private:
  struct Elements {
    T of[kPack];
  };

  Word<kPackBytes> packs_[kPacks];
};

template <Reducible A>
struct RowsJob : Finisher<A> {
  using Element = ElementOf<A>;
  using State = StateOf<A>;
  static constexpr int kPack = Batch<Element>::kPack, kBatch = Batch<Element>::kPacks;

  Rows rows;
  const Element* values;
  int64_t first_position;
  State* partials = nullptr;  // the parts' states, indexed by slice and then by part
  // the number of each slice's parts that are done; 0 before the launch
  uint32_t* arrivals = nullptr;

  // Adds the thread's share of one run to `state`. `place` is the number of the thread's squad
  // among the squads that share the run.
  __device__ __forceinline__ void add_run(State& state, const Offsets& at, int place) const {
    const int lanes = 1 << rows.lane_bits, lane = int(threadIdx.x) & (lanes - 1);
    const int head = int(-at[kInput]) & rows.head_mask;
    const int64_t packs = uint64_t(rows.steps.size - head) / kPack;
    const Element* const run = values + at[kInput];
    const int64_t position = first_position + at[kPositions];

    // The loose elements, before the first pack and after the last, go one to a lane. They are
    // loaded now and added at the end, so that their latency is hidden.
    const int64_t loose_step = lane < head ? lane : lane + packs * kPack;
    const bool has_loose = place == 0 && loose_step < rows.steps.size;
    Element loose{};
    if (has_loose) loose = run[loose_step];

    const int first_pack = place * kBatch * lanes + lane;
    const Element* first = run + (head + first_pack * kPack);
    const int stride = int(rows.squads_in_a_run.value) * kBatch;  // counted in this lane's packs
    const int own_packs = int((packs - first_pack + lanes - 1) >> rows.lane_bits);
    DIMWISE_NO_UNROLL
    for (int left = own_packs; left > 0; left -= stride) {
      const Batch<Element> batch(first, lanes, min(left, int{kBatch}));
      add<Held<kPack, kPack * kBatch>>(state, batch.length, batch, position, first - run);
      first += stride * lanes * kPack;
    }
    if (has_loose) {
      DIMWISE_PATH("stream the ends of a run");
      add<Held<1, 1>>(state, 1, [&](int /*i*/) { return loose; }, position, loose_step);
    }
  }

  // Publishes this block's state. The last of a slice's blocks to arrive merges all their states
  // into its first thread's `state` and returns true. The other blocks return false.
  __device__ __forceinline__ bool merge_parts(State& state, uint32_t slice, uint32_t part) const {
    DIMWISE_PATH("merge streamed parts");
    const int parts = int(rows.parts.value);
    State* const of_slice = partials + slice * parts;
    uint32_t& earlier_arrivals = in_shared<uint32_t>(0);
    if (threadIdx.x == 0) {
      of_slice[part] = state;
      earlier_arrivals = fetch_add_acq_rel(arrivals + slice, 1);
    }
    __syncthreads();
    if (int(earlier_arrivals) < parts - 1) return false;
    __syncthreads();  // before merge_team() overwrites the count

    // The order of the merges follows the parts' numbers, whichever block arrived last.
    state = this->empty();
    in_batches<sizeof(State) <= 16 ? 4 : 2>(rows.teams.share_of(parts), [&](int i) {
      this->accumulator.merge(state, of_slice[i * blockDim.x + threadIdx.x]);
    });
    state = merge_team(this->accumulator, state, rows.teams);
    return true;
  }

 private:
  template <class Form, class F>
  __device__ __forceinline__ void add(State& state, int length, const F& element, int64_t position,
                                      int64_t step) const {
    const int64_t stride = rows.steps.stride[kPositions];
    const auto load = [&](int i) { return convert<typename A::Lane>(element(i)); };
    const Positions positions{position + step * stride, stride, stride * (kPack << rows.lane_bits)};
    add_block(this->accumulator, state,
              block_of<Form>(length, load, None{}, NoPrefetch{}, positions));
  }
};

template <Reducible A>
DIMWISE_KERNEL(kResidentBlocksFor<StateOf<A>>)
stream_rows(const __grid_constant__ RowsJob<A> job) {
  const Rows& rows = job.rows;
  auto slice = uint32_t(rows.teams.index_in_grid());
  const uint32_t part = rows.parts.divide_in_place(slice);
  uint32_t first_run = ((part << rows.teams.depth_bits) + rows.teams.along()) >> rows.lane_bits;
  const int place = int(rows.squads_in_a_run.divide_in_place(first_run));
  const bool exists = slice < rows.slices;

  auto state = job.empty();
  DIMWISE_NO_UNROLL
  for (int64_t run = first_run; exists && run < rows.runs.size; run += rows.squads)
    job.add_run(state, moved(rows.offsets_of(slice), rows.runs, run), place);

  state = merge_team(job.accumulator, state, rows.teams);
  if (job.partials && !job.merge_parts(state, slice, part)) return;
  if (exists && rows.teams.along() == 0) job.finish(state, rows.offsets_of(slice));
}

template <Reducible A>
void reduce_rows(const A& accumulator, const Plan& plan, Context& context) {
  using State = StateOf<A>;
  RowsJob<A> job{{accumulator, plan},
                 Rows(plan, sizeof(State)),
                 static_cast<const ElementOf<A>*>(plan.operands[kInput].data),
                 plan.first_position};
  const Rows& rows = job.rows;
  if (rows.parts.value > 1) {
    const int64_t counts = round_up(rows.slices * sizeof(uint32_t), kCacheLineBytes);
    char* const memory =
        static_cast<char*>(context.scratch(counts + rows.blocks() * sizeof(State)));
    clear(memory, counts, context.stream());
    job.arrivals = reinterpret_cast<uint32_t*>(memory);
    job.partials = reinterpret_cast<State*>(memory + counts);
  }
  const int shared_bytes = max(exchanged_states(rows.teams), 1) * int{sizeof(State)};
  launch(stream_rows<A>, rows.blocks(), shared_bytes, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
