// The GPU's engine for the gradient of a scan that saved nothing but its inputs. It takes those and
// the gradient of the results, and writes the gradient of the first input. Unlike adjoint.h it
// needs no checkpoints, so it suits scans whose states are too large to save every few steps.
//
// If a line has several tiles, a first kernel finds the state before each. In the main kernel each
// thread scans its stretch again, and totals what the stretch's results pass back to earlier steps.
// The team and the look-back scan those totals from the end of the line. Each thread then goes back
// over its stretch, and overwrites its inputs with their gradients. With the memset for both
// look-backs that is three launches, and one where a tile holds whole lines.
//
// The engine asks the following of a gradient:
//
//   forward          the scan's accumulator, which need not give results
//   transpose        has empty() and merge() for the states that are passed back. These are merged
//                    in the order of the way back
//   Record           what a thread needs to keep in shared memory for each step, or None
//   needs_states()   false if this call can take every stretch as the start of a line
//   terms()          how many times it goes back over a stretch
//   differentiate(before, stretch, pass_back)
//                    does a thread's work, from the forward state before its RescanStretch. For
//                    each term it calls pass_back(term, total) once, and gets the total of all
//                    later steps
#pragma once

#include "cuda/scan/plain_stretch.h"
#include "cuda/scan/rescan_tiling.h"

namespace dimwise::DIMWISE_TARGET {

// The inputs in a thread's stretch, for an accumulator that has no plain path.
template <class A>
struct GeneralInputs {
  SharedSpan<ElementOf<A>> values;
  SharedSpan<SecondInputOf<A>> paired;
  int count;

  // Calls f with each input's element at step i.
  template <class F>
  __device__ __forceinline__ void with_elements(int i, const F& f) const {
    if constexpr (exists<SecondInputOf<A>>) {
      f(values[i], paired[i]);
    } else {
      f(values[i]);
    }
  }
  __device__ __forceinline__ StateOf<A> total(const A& accumulator) const {
    auto state = accumulator.template empty<typename A::Lane>();
    in_batches<1>(count, [&](int i) {
      with_elements(i, [&](const auto&... x) { accumulator.add(state, x...); });
    });
    return state;
  }
};

template <class A>
using RescanInputs = std::conditional_t<HasPlainPath<A>, PlainStretch<A>, GeneralInputs<A>>;

template <class A, class Record>
struct RescanStretch : RescanInputs<A> {
  SharedSpan<ElementOf<A>> grads;  // A gradient may overwrite these too.
  SharedSpan<Record> records;
};

// A block's tiles of the inputs.
template <class A>
struct InputTiles {
  struct Stagings {
    Staging values, paired;

    void place(const Layout& layout, const Tiling& tiling, bool is_written, SharedBytes& shared) {
      values = Staging::of<ElementOf<A>>(layout, kInput, tiling, is_written, shared);
      if constexpr (exists<SecondInputOf<A>>)
        paired = Staging::of<SecondInputOf<A>>(layout, kSecondInput, tiling, false, shared);
    }
  };

  Tile<ElementOf<A>> values;
  Tile<SecondInputOf<A>> paired;

  // Starts to load the tiles.
  __device__ __forceinline__ InputTiles(const Stagings& stagings, const Layout& layout,
                                        const Offsets& at, const Box& box)
      : values(stagings.values, layout.operands[kInput], at[kInput]),
        paired(stagings.paired, layout.operands[kSecondInput], at[kSecondInput]) {
    values.fetch(layout.operands[kInput], box);
    paired.fetch(layout.operands[kSecondInput], box);
  }

  __device__ __forceinline__ RescanInputs<A> stretch(const RescanTiling& tiling, const Box& box,
                                                     const Slice& slice) const {
    const int first = tiling.teams.along() * tiling.stretch;
    const int count = slice.exists ? clamp(box[kSteps] - first, 0, tiling.stretch) : 0;
    if constexpr (HasPlainPath<A>) {
      return {values.span(slice, first), count};
    } else {
      return {values.span(slice, first), paired.span(slice, first), count};
    }
  }
};

template <class A>
struct CarryJob {
  A accumulator;
  RescanTiling tiling{};
  int joined_bits = 0;  // A tile of this kernel is 2^joined_bits tiles of the main kernel.
  int64_t steps = 0, carry_count = 0;  // for each line
  typename InputTiles<A>::Stagings inputs{};
  LookBack<StateOf<A>> look_back{};
  StateOf<A>* carries = nullptr;  // the state at the end of each main tile; by tile, then by slice
  int64_t slices = 0;
  Layout layout;

  // Chooses the tiling for the given one of the main kernel, and returns the bytes of shared memory
  // that a block needs. This kernel keeps nothing but the inputs there, so its tiles can be longer.
  int plan(const RescanTiling& main) {
    constexpr int64_t kBytes = sizeof(ElementOf<A>) + kBytesInTile<SecondInputOf<A>>;
    const int share = elements_per_thread(kBytes, tuning().tile_bytes * 3 / 2);
    carry_count = main.parts - 1, steps = carry_count * main.tile[kSteps];
    joined_bits = min(ceil_log2(carry_count), main.teams.depth_bits);
    for (;; --joined_bits) {
      if (joined_bits > 0 && main.stretch << joined_bits > share) continue;
      tiling = main.joined(layout, joined_bits);
      SharedBytes shared;
      shared.reserve(tiling.states_in_shared_memory() * sizeof(StateOf<A>));
      inputs.place(layout, tiling, false, shared);
      if (joined_bits == 0 || shared.used <= kMostSharedBytes) return shared.used;
    }
  }
};

template <class A>
DIMWISE_KERNEL(kResidentBlocksFor<StateOf<A>>)
find_carries(const __grid_constant__ CarryJob<A> job) {
  DIMWISE_PATH("find the carries of a rescan");
  const Layout& layout = job.layout;
  const RescanTiling& tiling = job.tiling;
  const Teams& teams = tiling.teams;
  Assignment mine = tiling.template assignment<PartOrder::Last>(
      layout, job.look_back.tickets ? job.look_back.take_ticket() : blockIdx.x);
  const int64_t first = int64_t{mine.part} * tiling.tile[kSteps];
  mine.box[kSteps] = int(min(job.steps - first, int64_t{tiling.tile[kSteps]}));
  const InputTiles<A> inputs(job.inputs, layout, moved(mine.corner, layout.axes[kSteps], first),
                             mine.box);
  wait_for_tiles();

  const Slice slice = tiling.first_slice(mine.box);
  const int64_t number = number_of(layout, mine, slice);
  const StateOf<A> own = inputs.stretch(tiling, mine.box, slice).total(job.accumulator);
  auto total = job.accumulator.template empty<typename A::Lane>();
  StateOf<A> after = scan_team(job.accumulator, own, total, teams).after;
  if (job.look_back.tickets) {
    DIMWISE_PATH("look back for the carries of a rescan");
    const auto tile =
        job.look_back.prefixes(job.accumulator, total, mine.part, number, slice.exists, teams);
    after = merged(job.accumulator, tile.before, after);
  }
  // Only a thread whose stretch ends a main tile has a carry to write.
  const int done = teams.along() + 1, thread_bits = teams.depth_bits - job.joined_bits;
  const int64_t tile = (int64_t{mine.part} << job.joined_bits) + (done >> thread_bits) - 1;
  if (slice.exists && (done & ((1 << thread_bits) - 1)) == 0 && tile < job.carry_count)
    job.carries[tile * job.slices + number] = after;
}

// The mirror image of scan_team(). It returns the total of the threads that are further along the
// team, merged from the last one back. The threads with along() == 0 get the team's `total`.
template <class A, class State>
__device__ __forceinline__ State scan_team_backwards(const A& accumulator, State& total,
                                                     const Teams& teams) {
  const State none = accumulator.template empty<typename A::Lane>();
  if (teams.depth_bits == 0) return none;
  const int lane = int(threadIdx.x) % kWarp;
  const int width = min(teams.width(), int{kWarp}), span = min(teams.threads(), int{kWarp});
  const int lanes_to_end = span - (lane & (span - 1));
  DIMWISE_NO_UNROLL
  for (int gap = width; gap < span; gap *= 2) {
    const State beyond = shuffle(total, (lane + gap) % kWarp);
    if (gap < lanes_to_end) total = merged(accumulator, beyond, total);
  }
  State later = shuffle(total, (lane + width) % kWarp);
  if (width >= lanes_to_end) later = none;
  if (teams.threads() <= kWarp) return later;

  DIMWISE_PATH("scan backwards across warps");
  const Layers<State> layers{teams};
  if (lane < width) layers[layers.own] = total;
  __syncthreads();
  const int first = layers.own & -layers.count;
  State base = total = none;
  DIMWISE_NO_UNROLL
  for (int layer = first + layers.count - 1; layer >= first; --layer) {
    if (layer == layers.own) base = total;
    accumulator.merge(total, layers[layer]);
  }
  __syncthreads();  // before anything overwrites the layers' states
  return merged(accumulator, base, later);
}

template <class G>
struct RescanJob {
  using Forward = decltype(G::forward);
  using Element = ElementOf<Forward>;
  using Record = typename G::Record;
  using BackState = StateOf<decltype(G::transpose)>;
  static constexpr Slot kGrad = kExtraInput;

  G gradient;
  RescanTiling tiling{};
  typename InputTiles<Forward>::Stagings inputs{};
  Staging grads{};
  int records = 0;                  // the offset of the records in shared memory
  Transfer results{};               // stores the first input's tile as its gradient
  LookBack<BackState> look_back{};  // Its slices are numbered by term, then as the layout's.
  const StateOf<Forward>* carries = nullptr;
  int64_t slices = 0;
  Layout layout;

  // Chooses the tiling, and returns the bytes of shared memory that a block needs.
  int plan() {
    constexpr int64_t kBytes =
        2 * sizeof(Element) + kBytesInTile<SecondInputOf<Forward>> + kBytesInTile<Record>;
    // Of an H100's 227 KiB, six blocks get 36 KiB each. Records take so much of a tile that four
    // blocks of 54 KiB are taken instead, since longer stretches need fewer merges.
    const int64_t tile_bytes = tuning().tile_bytes * (exists<Record> ? 27 : 18) / 16;
    // Backward has no limit on its scratch but to stay far below the input's size.
    const int64_t input_bytes =
        slices * layout.size(kSteps) * size_of(layout.operands[kGrad].dtype);
    const int64_t scratch = scratch_limit(input_bytes) + input_bytes / 16;
    int share = clamp((elements_per_thread(kBytes, tile_bytes) - 1) | 1,
                      RescanTiling::kLeastStretch + 0, RescanTiling::kMostStretch + 0);
    for (;; share -= 2) {
      tiling = RescanTiling(layout, share, sizeof(StateOf<Forward>),
                            gradient.terms() * Mailboxes<BackState>::kBytes, scratch);
      SharedBytes shared;
      shared.reserve(tiling.states_in_shared_memory() *
                     max(sizeof(StateOf<Forward>), sizeof(BackState)));
      records = shared.reserve(tuning().block_threads * tiling.stretch * kBytesInTile<Record>);
      inputs.place(layout, tiling, true, shared);
      grads = Staging::of<Element>(layout, kGrad, tiling, true, shared);
      results = {layout, kResult, dtype_of<Element>, TileShape(layout, tiling, sizeof(Element)),
                 inputs.values.placement};
      if (share == 1 || shared.used <= kMostSharedBytes) return shared.used;
    }
  }
};

// With records, shared memory runs out before registers do.
template <class G>
DIMWISE_KERNEL(exists<typename G::Record> ? 2 : kResidentBlocks)
rescan_tiles(const __grid_constant__ RescanJob<G> job) {
  using Job = RescanJob<G>;
  using Forward = typename Job::Forward;
  using Record = typename Job::Record;
  const Layout& layout = job.layout;
  const RescanTiling& tiling = job.tiling;
  const Teams& teams = tiling.teams;
  const auto& forward = job.gradient.forward;
  const auto& transpose = job.gradient.transpose;
  Assignment mine = tiling.template assignment<PartOrder::Last>(
      layout, job.look_back.tickets ? job.look_back.take_ticket() : blockIdx.x);
  const int64_t tile = tiling.parts - 1 - mine.part, first = tile * tiling.tile[kSteps];
  const Offsets at = moved(mine.corner, layout.axes[kSteps], first);
  const Box& box = mine.box;
  mine.box[kSteps] = tiling.extent(layout, kSteps, first);
  const InputTiles<Forward> inputs(job.inputs, layout, at, box);
  const Tile<typename Job::Element> grads(job.grads, layout.operands[Job::kGrad], at[Job::kGrad]);
  grads.fetch(layout.operands[Job::kGrad], box);
  // One carry is enough, since a thread has several slices only if each fits in one tile.
  auto carry = forward.template empty<typename Forward::Lane>();
  if (const Slice slice = tiling.first_slice(box); job.carries && tile > 0 && slice.exists)
    carry = job.carries[(tile - 1) * job.slices + number_of(layout, mine, slice)];
  wait_for_tiles();

  tiling.for_slices(box, [&](const Slice& slice) {
    constexpr int kRecordBytes = kBytesInTile<Record>;
    const RescanStretch<Forward, Record> stretch{
        inputs.stretch(tiling, box, slice),
        grads.span(slice, teams.along() * tiling.stretch),
        {job.records + int(threadIdx.x) * kRecordBytes, int(blockDim.x) * kRecordBytes}};
    StateOf<Forward> before = carry;
    if (teams.depth() > 1 && job.gradient.needs_states())
      before = scan_team(forward, stretch.total(forward), carry, teams).before;
    carry = forward.template empty<typename Forward::Lane>();

    job.gradient.differentiate(before, stretch, [&](int term, typename Job::BackState total) {
      if (term > 0) __syncthreads();  // before states overwrite those of the last look-back
      const auto later = scan_team_backwards(transpose, total, teams);
      if (!job.look_back.tickets) return later;
      DIMWISE_PATH("look back in a rescan");
      const int64_t number = term * job.slices + number_of(layout, mine, slice);
      const auto tiles =
          job.look_back.prefixes(transpose, total, mine.part, number, slice.exists, teams);
      return merged(transpose, tiles.before, later);
    });
  });
  __syncthreads();
  inputs.values.store(job.results, layout.operands[kResult], at[kResult], box);
}

// The scratch of a look-back: a cache line for its ticket counter, and then its mailboxes.
template <class State>
int64_t look_back_bytes(const LookBackShape& shape, int64_t slices) {
  if (shape.parts == 0) return 0;
  return round_up(kCacheLineBytes + shape.boxes() * slices * Mailboxes<State>::kBytes,
                  kCacheLineBytes);
}
template <class State>
LookBack<State> look_back_in(char* cleared, const LookBackShape& shape, int64_t slices) {
  if (shape.parts == 0) return {};
  return {shape,
          reinterpret_cast<uint32_t*>(cleared),
          {reinterpret_cast<uint64_t*>(cleared + kCacheLineBytes), slices}};
}

template <class G>
void rescan(const G& gradient, const Plan& plan, Context& context) {
  using Job = RescanJob<G>;
  using State = StateOf<typename Job::Forward>;
  using BackState = typename Job::BackState;
  const Axis& steps = plan.along[0];
  int columns = plan.kept.faster_than(steps, kInput);
  if (columns < 0) columns = plan.kept.faster_than(steps, kResult);
  const int64_t slices = plan.kept.count();
  Job job{.gradient = gradient, .slices = slices, .layout = {plan, steps, plan.kept, columns}};
  const int shared_bytes = job.plan();

  const int64_t boxed = slices * gradient.terms();
  if (job.tiling.parts > 1 && !gradient.needs_states()) {
    job.look_back.prepare(job.tiling.look_back, boxed, context);
  } else if (job.tiling.parts > 1) {
    CarryJob<typename Job::Forward> finder{
        .accumulator = gradient.forward, .slices = slices, .layout = job.layout};
    const int finder_bytes = finder.plan(job.tiling);
    // One memset clears both look-backs, and the carries follow them.
    const int64_t back = look_back_bytes<BackState>(job.tiling.look_back, boxed);
    const int64_t both = back + look_back_bytes<State>(finder.tiling.look_back, slices);
    char* const memory =
        static_cast<char*>(context.scratch(both + finder.carry_count * slices * sizeof(State)));
    clear(memory, both, context.stream());
    job.look_back = look_back_in<BackState>(memory, job.tiling.look_back, boxed);
    finder.look_back = look_back_in<State>(memory + back, finder.tiling.look_back, slices);
    job.carries = finder.carries = reinterpret_cast<State*>(memory + both);
    launch(find_carries<typename Job::Forward>, finder.tiling.blocks(), finder_bytes, finder,
           context.stream());
  }
  launch(rescan_tiles<G>, job.tiling.blocks(), shared_bytes, job, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
