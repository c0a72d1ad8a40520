// The GPU's engine for the first derivative of a scan. It takes the scan's inputs, its checkpoints
// and the gradient of its results, and writes the inputs' gradients. See core/scan_adjoint.h.
//
// A block stages a tile of the inputs and of the incoming gradient. Each thread scans a stretch of
// the tile again, and leaves a record of each step in shared memory. Then the team takes the
// stretches in the opposite order, runs the transposed scan over them, and overwrites the inputs'
// tiles with their gradients. So global memory is read once and written once.
#pragma once

#include "cuda/scan/partial_sums.h"

namespace dimwise::DIMWISE_TARGET {

// The adjacent steps of one slice that a thread takes, either forwards or backwards.
template <class A>
struct AdjointStretch {
  using Element = ElementOf<A>;
  using Paired = SecondInputOf<A>;
  using Lane = typename A::Lane;
  using Record = typename A::Record;

  SharedSpan<Element> values, grads;
  SharedSpan<Paired> paired;
  SharedSpan<Record> records;
  int count;

  __device__ __forceinline__ auto total(const A& adjoint) const {
    const auto first = [x = values](int i) { return convert<Lane>(x[i]); };
    if constexpr (exists<Paired>) {
      return adjoint.total(count, first, [x = paired](int i) { return convert<Lane>(x[i]); });
    } else {
      return adjoint.total(count, first);
    }
  }
  // Calls f with each input's element at step i.
  template <class F>
  __device__ __forceinline__ auto with_inputs(int i, const F& f) const {
    if constexpr (exists<Paired>) {
      return f(convert<Lane>(values[i]), convert<Lane>(paired[i]));
    } else {
      return f(convert<Lane>(values[i]));
    }
  }

  // Rounds elements and replaces skipped NaNs, as the forward scan did. Returns a bit for each NaN
  // that was skipped.
  __device__ __forceinline__ uint64_t prepare(const ScanAdjointOptions& options, DType rounds_to,
                                              bool rounds_once) const {
    uint64_t skipped = 0;
    DIMWISE_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      DIMWISE_PATH("round or skip an adjoint's elements");
      Element& x = values[i];
      if (options.skips_nan && is_nan(convert<Lane>(x))) {
        x = convert<Element>(A::kIdentity), skipped |= uint64_t{1} << i;
      } else if (rounds_to != dtype_of<Element>) {
        if (rounds_once && size_of(rounds_to) == 2)
          x = convert<Element>(rounded_to_odd(convert<double>(x)));
        visit_type(FloatingTypes{}, rounds_to,
                   [&]<class Narrow>() { x = convert<Element>(convert<Narrow>(x)); });
      }
    }
    return skipped;
  }
};

template <class A>
struct AdjointJob {
  using Element = ElementOf<A>;
  using Paired = SecondInputOf<A>;
  using Lane = typename A::Lane;
  using Record = typename A::Record;
  using BackState = StateOf<decltype(A::transpose)>;
  static constexpr Slot kGrad = ScanAdjointOptions::kGrad,
                        kCheckpoints = ScanAdjointOptions::kCheckpoints;
  static constexpr int kBatch = Lengthy<A> ? 1 : 2;

  A adjoint;
  ScanAdjointOptions options;
  DType rounds_to;
  bool has_sums = false;
  AdjointTiling tiling{};
  Staging values{}, paired{}, grads{};
  int records = 0;                           // the offset of the records in shared memory
  Transfer gradients{}, second_gradients{};  // These store the two inputs' tiles as gradients.
  PartialSums sums{};
  LookBack<BackState> look_back{};
  Layout layout;

  // Restores the state before step `first` of a line from its checkpoint. `at` is the offset of
  // that step in kCheckpoints, as if there were one number for each step.
  __device__ __forceinline__ StateOf<A> state_before(int64_t first, int64_t at) const {
    const Operand& checkpoints = layout.operands[kCheckpoints];
    if (!checkpoints.data) return adjoint.template empty<Lane>();
    const int64_t apart = layout.axes[kSteps].stride[kCheckpoints];
    at += (int64_t(uint64_t(first) / kCheckpointSteps) * A::kCheckpointNumbers - first) * apart;
    Lane numbers[A::kCheckpointNumbers];
    DIMWISE_UNROLL
    for (int k = 0; k < A::kCheckpointNumbers; ++k)
      numbers[k] = read_element<Lane>(checkpoints, at + k * apart);
    return adjoint.restored(numbers);
  }

  // Scans the team's stretches forwards from `before`, and writes a record for each step.
  __device__ __forceinline__ void record(const AdjointStretch<A>& stretch,
                                         StateOf<A> before) const {
    uint64_t skipped = 0;
    if constexpr (HasIdentity<A>) {
      if (options.skips_nan || rounds_to != dtype_of<Element>)
        skipped = stretch.prepare(options, rounds_to, layout.operands[kInput].rounds_once);
    }
    if (tiling.teams.depth() > 1)
      before = scan_team(adjoint, stretch.total(adjoint), before, tiling.teams).before;
    auto cursor = adjoint.template resume<Lane>(before);
    in_batches<kBatch>(stretch.count, [&](int i) {
      stretch.records[i] =
          stretch.with_inputs(i, [&](const auto&... x) { return adjoint.record(cursor, x...); });
    });
    DIMWISE_NO_UNROLL
    for (int i = 0; skipped != 0; ++i, skipped >>= 1) {
      if (skipped & 1) stretch.records[i] = {};
    }
  }

  // Runs the transposed scan over a stretch from `carry`, which advances to the start of the tile.
  // Gradients overwrite the inputs' tiles, except that the terms of a summed second gradient
  // overwrite the records. Returns the cursor at the start of the stretch.
  __device__ __forceinline__ auto scan_back(const AdjointStretch<A>& stretch, BackState& carry,
                                            int part, int64_t slice, bool is_real_slice) const {
    const auto& transpose = adjoint.transpose;
    const int last = stretch.count - 1;
    const auto record_at = [&](int i) {
      return adjoint.needs_records() ? stretch.records[i] : Record{};
    };
    const auto grad = [&](int k) { return convert<Lane>(stretch.grads[last - k]); };
    const auto factor = [&](int k) {
      const Record own = record_at(last - k);
      return stretch.with_inputs(last - k,
                                 [&](const auto&... x) { return adjoint.factor(own, x...); });
    };
    BackState before = carry;
    if (tiling.teams.depth() > 1) {
      const BackState own = transpose.total(stretch.count, grad, factor);
      before = scan_team(transpose, own, carry, tiling.teams).before;
    }
    if (look_back.tickets) {
      DIMWISE_PATH("look back in an adjoint");
      const auto tile =
          look_back.prefixes(transpose, carry, part, slice, is_real_slice, tiling.teams);
      before = merged(transpose, tile.before, before);
    }
    auto cursor = transpose.template resume<Lane>(before);
    in_batches<kBatch>(stretch.count, [&](int k) {
      const int i = last - k;
      const Record own = record_at(i);
      const Lane sum = transpose.step(cursor, grad(k), factor(k));
      stretch.values[i] = convert<Element>(stretch.with_inputs(
          i, [&](const auto&... x) { return adjoint.gradient(sum, own, x...); }));
      if constexpr (exists<Paired>) {
        const Lane term = adjoint.second_gradient(sum, own);
        if (has_sums) {
          stretch.records[i] = term;
        } else if (layout.operands[kSecondOutput].data) {
          stretch.paired[i] = convert<Paired>(term);
        }
      }
    });
    return cursor;
  }

  // Adds a tile's terms to the partial sums from offset `at` on. With `starts` it overwrites them.
  __device__ __forceinline__ void sum_terms(const AdjointStretch<A>& stretch, int owner, int64_t at,
                                            bool starts) const {
    const Operand& to = layout.operands[kSecondOutput];
    const int count = sums.add_up(stretch.records, stretch.count, tiling.stretch, owner);
    DIMWISE_NO_UNROLL
    for (int i = 0; i < count; ++i, at += layout.axes[kSteps].stride[kSecondOutput]) {
      const Lane earlier = starts ? Lane{} : static_cast<const Lane*>(to.data)[at];
      write_element<Lane>(to, at, earlier + stretch.records[i]);
    }
  }

  // Computes the gradients of the tile that `mine` describes, which starts at step `first`.
  __device__ __forceinline__ void run_tile(const Assignment& mine, int64_t first, BackState& carry,
                                           bool starts_sums) const {
    const auto& operands = layout.operands;
    const Teams& teams = tiling.teams;
    const Offsets& at = mine.corner;
    const Box& box = mine.box;
    const Tile<Element> value_tile(values, operands[kInput], at[kInput]);
    const Tile<Paired> paired_tile(paired, operands[kSecondInput], at[kSecondInput]);
    const Tile<Element> grad_tile(grads, operands[kGrad], at[kGrad]);
    if (!exists<Paired> || adjoint.needs_records()) value_tile.fetch(operands[kInput], box);
    paired_tile.fetch(operands[kSecondInput], box);
    grad_tile.fetch(operands[kGrad], box);
    wait_for_tiles();

    tiling.for_slices(box, [&](const Slice& slice) {
      // A stretch's owner is the thread that takes it forwards. Records are stored by owner.
      const auto start_of = [&](int owner) {
        return (owner >> teams.width_bits & (teams.depth() - 1)) * tiling.stretch;
      };
      const auto stretch_of = [&](int owner) {
        const int start = start_of(owner);
        return AdjointStretch<A>{
            value_tile.span(slice, start),
            grad_tile.span(slice, start),
            paired_tile.span(slice, start),
            {records + owner * int{sizeof(Record)}, int(blockDim.x * sizeof(Record))},
            slice.exists ? clamp(box[kSteps] - start, 0, tiling.stretch) : 0};
      };
      const Offsets line = offsets_of(layout, mine.corner, slice);
      if (adjoint.needs_records()) {
        record(stretch_of(int(threadIdx.x)), slice.exists ? state_before(first, line[kCheckpoints])
                                                          : adjoint.template empty<Lane>());
        if (teams.depth() > 1) __syncthreads();  // before other threads read the records
      }

      // Backwards, each thread takes the stretch of the thread at the mirrored depth, so that
      // scan_team() goes from the last stretch to the first.
      const int owner = int(threadIdx.x) ^ (teams.threads() - teams.width());
      const AdjointStretch<A> stretch = stretch_of(owner);
      if (first + box[kSteps] == layout.size(kSteps))
        carry = adjoint.transpose.template empty<Lane>();
      const auto cursor =
          scan_back(stretch, carry, mine.part, number_of(layout, mine, slice), slice.exists);
      if constexpr (exists<Paired>) {
        const int start = start_of(owner);
        if (options.initial_gradient.data && first + start == 0 && slice.exists)
          write_converted(options.initial_gradient, line[kCheckpoints], cursor);
        if (has_sums) {
          const int64_t apart = layout.axes[kSteps].stride[kSecondOutput];
          sum_terms(stretch, owner, line[kSecondOutput] + start * apart, starts_sums);
        }
      }
      __syncthreads();  // before the records are overwritten, or the gradients stored
    });
    if (operands[kResult].data) value_tile.store(gradients, operands[kResult], at[kResult], box);
    if constexpr (exists<Paired>) {
      if (operands[kSecondOutput].data && !has_sums)
        paired_tile.store(second_gradients, operands[kSecondOutput], at[kSecondOutput], box);
    }
  }

  // Places each operand's tile, and returns the bytes of shared memory that a block needs.
  int stage() {
    const int states =
        max(exchanged_states(tiling.teams),
            tiling.look_back.parts > 0 ? tiling.look_back.exchanged_states(tiling.teams) : 0);
    SharedBytes shared;
    shared.reserve(states * max(sizeof(StateOf<A>), sizeof(BackState)));
    if (adjoint.needs_records() || has_sums)
      records = shared.reserve(tuning().block_threads * tiling.stretch * int{sizeof(Record)});
    values = Staging::of<Element>(layout, kInput, tiling, true, shared);
    grads = Staging::of<Element>(layout, kGrad, tiling, false, shared);
    gradients = {layout, kResult, dtype_of<Element>, TileShape(layout, tiling, sizeof(Element)),
                 values.placement};
    if constexpr (exists<Paired>) {
      const bool is_written = layout.operands[kSecondOutput].data && !has_sums;
      paired = Staging::of<Paired>(layout, kSecondInput, tiling, is_written, shared);
      second_gradients = {layout, kSecondOutput, dtype_of<Paired>,
                          TileShape(layout, tiling, sizeof(Paired)), paired.placement};
    }
    return shared.used;
  }
};

// Two resident blocks are enough to ask for, since shared memory runs out before registers do.
template <class A>
DIMWISE_KERNEL(2)
scan_adjoint_tiles(const __grid_constant__ AdjointJob<A> job) {
  const Layout& layout = job.layout;
  const AdjointTiling& tiling = job.tiling;
  Assignment mine = tiling.blocks.template assignment<PartOrder::Last>(
      layout, job.look_back.tickets ? job.look_back.take_ticket() : blockIdx.x);
  constexpr bool kCanSum = exists<SecondInputOf<A>>;
  if (kCanSum && job.has_sums)
    mine.corner.of[kSecondOutput] += job.sums.copy_of(layout, tiling.blocks, mine);
  // The transposed scan starts at the end of the line. So tiles are counted backwards from the
  // first multiple of kCheckpointSteps at or after that end.
  const int64_t steps = layout.size(kSteps), tile_steps = tiling.tile[kSteps];
  const int64_t top =
      (tile_steps < steps ? (steps + kCheckpointSteps - 1) & -kCheckpointSteps : steps) -
      mine.part * tile_steps;
  int64_t first = 0;  // the step that mine.corner is at

  Box left = mine.box;  // the slices of this round and of all later rounds
  DIMWISE_NO_UNROLL
  for (bool is_first_round = true;; is_first_round = false) {
    mine.box = {min(left[kColumns], tiling.tile[kColumns]), 0,
                min(left[kLines], tiling.tile[kLines])};
    auto carry = job.adjoint.transpose.template empty<typename A::Lane>();
    DIMWISE_NO_UNROLL
    for (int done = 0; done < tiling.tiles_in_part; ++done) {
      // The barrier keeps this tile from overwriting the previous one while that is stored.
      if (!is_first_round || done > 0) __syncthreads();
      const int64_t end = top - done * tile_steps, start = max(end - tile_steps, int64_t{0});
      mine.corner = moved(mine.corner, layout.axes[kSteps], start - first), first = start;
      mine.box[kSteps] = int(min(end, steps) - first);
      job.run_tile(mine, first, carry, is_first_round && (done == 0 || !job.sums.sums_steps));
    }
    const Slice next = Slice::within(left, tiling.next_round[kColumns], tiling.next_round[kLines]);
    if (!kCanSum || tiling.rounds == 1 || !next.exists) return;
    DIMWISE_PATH("sum in rounds");
    mine.corner = offsets_of(layout, mine.corner, next);
    mine.first_slice = number_of(layout, mine, next);
    left[kColumns] -= next.column, left[kLines] -= next.line;
  }
}

template <class A>
void scan_adjoint(const A& adjoint, const ScanAdjointOptions& options, const Plan& plan,
                  Context& context) {
  using Job = AdjointJob<A>;
  const Axis& steps = plan.along[0];
  Axes kept = plan.kept;
  int columns = kept.faster_than(steps, kInput);
  if (columns < 0) columns = kept.faster_than(steps, kResult);
  // The longest summed axis becomes kLines, so that a block can sum along it.
  const auto summed_size = [&](const Axis& axis) {
    return plan.has(kSecondOutput) && axis.stride[kSecondOutput] == 0 ? axis.size : 1;
  };
  bool has_sums = summed_size(steps) > 1;
  for (int i = 0, lines = columns == 0 ? 1 : 0; i < kept.rank(); ++i) {
    has_sums |= summed_size(kept[i]) > 1;
    if (i != columns && summed_size(kept[i]) > summed_size(kept[lines]))
      std::swap(kept[i], kept[lines]);
  }
  Job job{.adjoint = adjoint,
          .options = options,
          .rounds_to = options.rounds_to.value_or(dtype_of<typename Job::Element>),
          .has_sums = has_sums,
          .layout = Layout(plan, steps, kept, columns)};

  const int64_t slices = plan.kept.count();
  const int64_t scratch =
      scratch_limit(slices * steps.size * size_of(plan.operands[Job::kGrad].dtype));
  const int64_t bytes = 2 * sizeof(typename Job::Element) + kBytesInTile<typename Job::Paired> +
                        (adjoint.needs_records() || has_sums ? sizeof(typename Job::Record) : 0);
  // The tile is half as large again as usual, since up to half of it is records, which are not
  // loaded from global memory.
  int share = clamp(elements_per_thread(bytes, tuning().tile_bytes * 3 / 2),
                    AdjointTiling::kLeastStretch + 0, AdjointTiling::kMostStretch + 0);
  int shared_bytes = 0;
  do {
    job.tiling = AdjointTiling(job.layout, share--, Mailboxes<typename Job::BackState>::kBytes,
                               has_sums ? scratch / 2 : scratch, has_sums);
    shared_bytes = job.stage();
  } while (shared_bytes > kMostSharedBytes);

  std::optional<CopiesJob<typename Job::Lane>> total;
  if (has_sums)
    total = job.sums.template lay_out<typename Job::Lane>(job.layout, job.tiling, context);
  if (job.tiling.look_back.parts > 0) job.look_back.prepare(job.tiling.look_back, slices, context);
  launch(scan_adjoint_tiles<A>, job.tiling.blocks.blocks(), shared_bytes, job, context.stream());
  if (total) launch_add_copies(*total, context.stream());
}

}  // namespace dimwise::DIMWISE_TARGET
