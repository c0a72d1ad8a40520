// Moves the operands of a windowed call: it stages ranges of an input's steps, which may reach
// beyond the line, and takes a tile's results to memory.
#pragma once

#include "cuda/window/stretch.h"

namespace dimwise::DIMWISE_TARGET {

// What the jobs of all the window kernels have.
struct WindowCall {
  Layout layout;
  WindowTiling tiling{};
  Staging inputs[2]{}, results{};
  bool writes_directly = false;  // Threads store their results without staging them.
  int64_t slices = layout.slices();

  explicit WindowCall(const Plan& plan)
      : layout(plan, plan.along[0], plan.kept, plan.kept.faster_than(plan.along[0], kInput)) {}

  DIMWISE_INLINE int64_t length() const { return layout.size(kSteps); }
  int64_t scratch_bytes() const {
    return scratch_limit(slices * length() * size_of(layout.operands[kInput].dtype));
  }

  // A tile counts as written, so that a broadcast operand has room for its padding.
  template <class T>
  Staging staging(Slot slot, int steps, SharedBytes& shared) const {
    return Staging::of<T>(layout, slot, tiling.shape(layout, steps, sizeof(T)), true, shared);
  }
  template <class A>
  void reserve_inputs(const WindowSplit& split, SharedBytes& shared) {
    for (int k = 0; k < count_of<typename A::Inputs>; ++k)
      inputs[k] = staging<ElementOf<A>>(input_slot(k), split.staged(), shared);
  }

  // Stores by column fill whole sectors. Along a row they would each touch one of their own.
  template <class T>
  bool can_write_directly() const {
    const int64_t apart = layout.axes[kSteps].stride[kResult] * int64_t{sizeof(T)};
    return is_native(layout.operands[kResult], dtype_of<T>) && std::abs(apart) <= INT32_MAX &&
           layout.axes[kColumns].stride[kResult] == 1 &&
           layout.size(kColumns) * int64_t{sizeof(T)} >= kSectorBytes;
  }
  template <class T>
  void reserve_results(SharedBytes& shared) {
    if (!writes_directly) results = staging<T>(kResult, tiling.tile[kSteps], shared);
  }

  // Gives each line this many blocks.
  int64_t blocks_for(int64_t parts) {
    tiling.parts = parts, tiling.settle(layout);
    return tiling.blocks();
  }
};

// A thread's share of a WindowCall.
struct WindowBlock {
  const WindowCall& call;
  const Teams& teams = call.tiling.teams;
  Assignment mine = call.tiling.assignment<PartOrder::Together>(call.layout, blockIdx.x);
  Slice slice = call.tiling.first_slice(mine.box);
  int64_t first = int64_t{mine.part} * call.tiling.tile[kSteps];  // The block's first result.
  int count = call.tiling.extent(call.layout, kSteps, first);

  __device__ __forceinline__ int64_t slice_number() const {
    return number_of(call.layout, mine, slice);
  }
  __device__ __forceinline__ Box box(int steps) const {
    return {mine.box[kColumns], steps, mine.box[kLines]};
  }
  __device__ __forceinline__ int64_t stride(Slot slot) const {
    return call.layout.axes[kSteps].stride[slot];
  }
  // The offset of a step of the block's first slice, and of the thread's own.
  __device__ __forceinline__ int64_t corner_offset(Slot slot, int64_t step) const {
    return mine.corner[slot] + step * stride(slot);
  }
  __device__ __forceinline__ int64_t own_offset(Slot slot, int64_t step) const {
    return offsets_of(call.layout, mine.corner, slice)[slot] + step * stride(slot);
  }

  // Sets the thread's share of some steps of its slice to `value`.
  template <class T>
  __device__ __forceinline__ void fill(const SharedSpan<T>& span, int begin, int end,
                                       T value) const {
    DIMWISE_NO_UNROLL
    for (int k = begin + teams.along(); slice.exists && k < end; k += teams.depth())
      span[k] = value;
  }
};

// Starts to fetch a box of any dtype. Unlike Tile::fetch(), it touches nothing else in the tile.
// Elements are copied to their places unchanged, so that many loads are in flight, and each thread
// then converts those that it copied.
template <class T>
__device__ __attribute__((noinline)) void fetch_any_box(Operand operand, const Transfer& transfer,
                                                        Box box, AddressPair corner) {
  const TileCopier copier(transfer, box, corner);
  if (transfer.is_native) return copier.move<sizeof(T)>(Fetch{});
  if constexpr (sizeof(T) >= 4) {
    const auto fetch_as = [&]<class Stored>() {
      DIMWISE_PATH("convert a window's steps");
      copier.for_elements<4>([](const AddressPair& at) { Fetch{}.move<sizeof(Stored)>(at); });
      wait_for_copies();
      copier.for_elements<1>([](const AddressPair& at) {
        in_shared<T>(at.shared) = convert<T>(in_shared<Stored>(at.shared));
      });
    };
    if (is_native(operand, DType::BFloat16)) return fetch_as.template operator()<BFloat16>();
    if (is_native(operand, DType::Half)) return fetch_as.template operator()<Half>();
    if (sizeof(T) > 4 && is_native(operand, DType::Float))
      return fetch_as.template operator()<float>();
  }
  copier.for_elements<1>([&](const AddressPair& at) {
    operand.data = at.global;
    in_shared<T>(at.shared) = read_converted<T>(operand, 0);
  });
}

// An operand's tile in shared memory, into which ranges of its steps are staged.
template <class T>
class StepTile {
 public:
  // Starts to stage `count` steps from `from` on, at position `at` of the tile. A range at position
  // 0 comes first, and shifts the tile to match its address, as Tile does.
  template <bool IsHot>
  __device__ __forceinline__ void stage(const WindowBlock& block, Slot slot, const Staging& staging,
                                        int64_t from, int count, int at, T padding) {
    const Operand& operand = block.call.layout.operands[slot];
    const Placement& placement = staging.placement;
    const int64_t bytes = staging.transfer.stored_bytes;
    if (at == 0) {
      const uintptr_t address = uintptr_t(operand.data) + block.corner_offset(slot, from) * bytes;
      corner_ =
          placement.corner + int((address - placement.corner) & (kCacheLineBytes - sizeof(T)));
    }
    const int begin = int(clamp(-from, int64_t{0}, int64_t{count}));
    const int end = int(clamp(block.call.length() - from, int64_t{begin}, int64_t{count}));
    if (begin < end) {
      const AddressPair start{
          static_cast<char*>(operand.data) + block.corner_offset(slot, from + begin) * bytes,
          corner_ + (at + begin) * placement.stride[kSteps]};
      if (IsHot && staging.transfer.is_native) {
        TileCopier(staging.transfer, block.box(end - begin), start).move<sizeof(T)>(Fetch{});
      } else {
        fetch_any_box<T>(operand, staging.transfer, block.box(end - begin), start);
      }
    }
    if (end - begin < count) {
      block.fill(span(block, staging), at, at + begin, padding);
      block.fill(span(block, staging), at + end, at + count, padding);
    }
  }

  __device__ __forceinline__ SharedSpan<T> span(const WindowBlock& block,
                                                const Staging& staging) const {
    const Box& stride = staging.placement.stride;
    return {corner_ + block.slice.column * stride[kColumns] + block.slice.line * stride[kLines],
            stride[kSteps]};
  }

 private:
  int corner_ = 0;
};

// The source of steps (see windows.h) that reads an accumulator's inputs from memory.
template <class A, bool IsHot = HasDensePath<A>>
struct InputSteps {
  using T = ElementOf<A>;
  static constexpr int kCount = count_of<typename A::Inputs>;

  const WindowBlock& block;
  StepTile<T> tiles[kCount]{};

  template <bool Hot = IsHot>
  __device__ __forceinline__ void stage(int64_t from, int count, int at) {
    DIMWISE_UNROLL
    for (int k = 0; k < kCount; ++k) {
      tiles[k].template stage<Hot>(block, input_slot(k), block.call.inputs[k], from, count, at,
                                   convert<T>(kNan));
    }
  }
  __device__ __forceinline__ void wait() const { wait_for_tiles(); }
  __device__ __forceinline__ StepsOf<A> steps(int begin, int end) const {
    StepsOf<A> staged{{}, begin, end};
    DIMWISE_UNROLL
    for (int k = 0; k < kCount; ++k) staged.inputs[k] = tiles[k].span(block, block.call.inputs[k]);
    return staged;
  }
};

// A slice's results, in shared or in global memory.
template <class T>
struct ResultSpan {
  char* first;
  int apart;  // in bytes

  __device__ __forceinline__ T& operator[](int k) const {
    return *reinterpret_cast<T*>(from(k).first);
  }
  __device__ __forceinline__ ResultSpan from(int k) const {
    return {first + int64_t{k} * apart, apart};
  }
};

template <class T>
__device__ __attribute__((noinline)) void store_out_of_line(Tile<T> tile, const Transfer& transfer,
                                                            Operand operand, int64_t offset,
                                                            Box box) {
  tile.store(transfer, operand, offset, box);
}

// The block's tile of results.
template <class T, bool IsHot>
struct ResultTile {
  const WindowBlock& block;

  __device__ __forceinline__ ResultSpan<T> span() const {
    if (!block.slice.exists) return {};
    if (block.call.writes_directly) {
      DIMWISE_PATH("write windows directly");
      T* const first = static_cast<T*>(operand().data) + block.own_offset(kResult, block.first);
      return {reinterpret_cast<char*>(first), int(block.stride(kResult) * int64_t{sizeof(T)})};
    }
    const SharedSpan<T> staged = tile().span(block.slice, 0);
    return {shared_memory() + staged.first, staged.apart};
  }
  // The number of results to compute. A staged tile has room for whole stretches.
  __device__ __forceinline__ int count(const WindowSplit& split) const {
    return block.call.writes_directly ? block.count : split.in_whole_stretches(block.count);
  }
  __device__ __forceinline__ void store() const {
    if (block.call.writes_directly) return;
    __syncthreads();
    const Transfer& transfer = block.call.results.transfer;
    if constexpr (IsHot) {
      tile().store(transfer, operand(), offset(), block.box(block.count));
    } else {
      store_out_of_line(tile(), transfer, operand(), offset(), block.box(block.count));
    }
  }

 private:
  __device__ __forceinline__ const Operand& operand() const {
    return block.call.layout.operands[kResult];
  }
  __device__ __forceinline__ int64_t offset() const {
    return block.corner_offset(kResult, block.first);
  }
  __device__ __forceinline__ Tile<T> tile() const {
    return {block.call.results, operand(), offset()};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
