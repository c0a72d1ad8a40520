// Copies a tile of sorted steps between global and shared memory. Its rows are gathered or
// scattered through the order, if the call has one. In shared memory they are dense, and have the
// type that the kernel is compiled for. The whole block must call fetch() and store().
#pragma once

#include "cuda/group/tiling.h"

namespace dimwise::DIMWISE_TARGET::segmented {

// `rows` positions of the block's part from `offset` on, of each of its slices.
struct Tile {
  int offset, rows;
  // The index of its first element in shared memory. A tile that is one run of global memory keeps
  // that run's place within 16 bytes, so that it can move in packs.
  int origin;

  __device__ __forceinline__ static Tile of(const GroupTiling& tiling, int offset, int rows) {
    const BlockWork& work = tiling.work();
    const int shift = int(work.corner[tiling.lead] + (work.part.begin + offset) * tiling.pitch);
    return {offset, rows, tiling.is_flat[tiling.lead] ? shift & (GroupTiling::kMostShift - 1) : 0};
  }
};

template <class T, int N>
struct alignas(N * sizeof(T)) Pack {
  T of[N];
};

// Moves one operand's tile, whose element type in shared memory is T.
template <class T, bool Stores>
struct TileMover {
  static constexpr int kPack = kPackBytes / sizeof(T);
  // The narrower type that also has loops of its own. Half stands for both 16-bit floats.
  using Narrow = std::conditional_t<std::is_same_v<T, float>, Half,
                                    std::conditional_t<std::is_same_v<T, double>, float, None>>;

  const GroupTiling& tiling;
  Slot slot;
  int rows;
  int64_t first;  // the position of the first row
  int shared;     // the offset of the first element, in bytes
  const Operand& operand = tiling.layout.operands[slot];

  __device__ __forceinline__ void run() const {
    const bool is_plain = tiling.layout.reduced_rank == 0 && !operand.negated && !recasts();
    const bool is_native = is_plain && operand.dtype == dtype_of<T>;
    if (is_native && tiling.is_flat[slot] && move_run()) return;
    // The faster loops find a row by one multiplication of 32-bit numbers.
    const int64_t step_bytes = tiling.layout.axes[kSteps].stride[slot] * int64_t{sizeof(T)};
    const bool fits_32_bits = (tiling.groups.steps | step_bytes) >> 32 == 0;
    const bool has_packs = tiling.aligned_columns[slot] >= kPack && shared % kPackBytes == 0;
    if (is_native && fits_32_bits) return has_packs ? move_rows<T, kPack>() : move_rows<T, 1>();
    if constexpr (exists<Narrow>) {
      const DType dtype = operand.dtype == DType::BFloat16 ? DType::Half : operand.dtype;
      if (is_plain && fits_32_bits && dtype == dtype_of<Narrow>)
        return has_packs ? move_rows<Narrow, kPack>() : move_rows<Narrow, 1>();
    }
    move_rows<None, 1>();
  }

 private:
  __device__ __forceinline__ bool recasts() const {
    return slot == kInput && tiling.groups.recast != Recast::None;
  }

  template <size_t Bytes>
  __device__ __forceinline__ static void move(T* global, int at) {
    auto* const word = reinterpret_cast<Word<Bytes>*>(global);
    if constexpr (Stores) {
      *word = in_shared<Word<Bytes>>(at);
    } else if constexpr (Bytes >= 4) {
      copy_async(&in_shared<Word<Bytes>>(at), word);
    } else {
      in_shared<Word<Bytes>>(at) = *word;
    }
  }

  // Moves a tile that is one run of memory. Returns false if its packs would not be aligned.
  __device__ __forceinline__ bool move_run() const {
    T* const run =
        static_cast<T*>(operand.data) + tiling.work().corner[slot] + first * tiling.pitch;
    if ((uintptr_t(run) - shared) % kPackBytes != 0) return false;
    DIMWISE_PATH("sorted steps in one run");
    const int count = rows * tiling.pitch, thread = int(threadIdx.x);
    const int head = min((-shared & (kPackBytes - 1)) / int{sizeof(T)}, count);
    const int packed = (count - head) & -kPack, apart = int(blockDim.x) * kPack;
    DIMWISE_NO_UNROLL
    for (int i = head + thread * kPack; i < head + packed; i += apart)
      move<kPackBytes>(run + i, shared + i * int{sizeof(T)});
    const int loose = thread < head ? thread : thread + packed;
    if (loose < count) move<sizeof(T)>(run + loose, shared + loose * int{sizeof(T)});
    return true;
  }

  template <class To, class From, int N>
  __device__ __forceinline__ Pack<To, N> converted(const Pack<From, N>& from) const {
    const bool is_bfloat16 = operand.dtype == DType::BFloat16;
    Pack<To, N> to;
    DIMWISE_UNROLL
    for (int i = 0; i < N; ++i) {
      to.of[i] = convert<To>(from.of[i]);
      if constexpr (std::is_same_v<From, Half> && std::is_same_v<To, float>) {
        if (is_bfloat16) to.of[i] = to_float(BFloat16{from.of[i].bits});
      } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Half>) {
        if (is_bfloat16) to.of[i].bits = to_bfloat16(from.of[i]).bits;
      }
    }
    return to;
  }

  // Moves an element of any dtype, at a step that may count through several dims.
  __device__ __forceinline__ void move_any(int64_t offset, int64_t step, int at) const {
    const Layout& layout = tiling.layout;
    const Axis& fastest = layout.axes[kSteps];
    DIMWISE_NO_UNROLL
    for (int i = 0; i <= layout.reduced_rank; ++i) {
      const Axis& axis = i == 0 ? fastest : layout.others[layout.kept_rank + i - 1];
      const int64_t above = i < layout.reduced_rank ? step / axis.size : 0;
      offset += (step - above * axis.size) * axis.stride[slot], step = above;
    }
    if constexpr (Stores) {
      write_converted(operand, offset, in_shared<T>(at));
    } else {
      in_shared<T>(at) =
          recasts() ? recast_as<T>(tiling.groups.recast, read_converted<double>(operand, offset),
                                   operand.rounds_once)
                    : read_converted<T>(operand, offset);
    }
  }

  // Each thread keeps to N adjacent columns. From its low bits up, threadIdx.x holds those, a row
  // and a line, which is their order in memory.
  template <class Stored, int N>
  __device__ __forceinline__ void move_rows() const {
    constexpr int kSectorBits = 3;  // A line gets enough threads to read a sector of floats.
    const auto& axes = tiling.layout.axes;
    const BlockWork& work = tiling.work();
    const int thread = int(threadIdx.x), line_bits = tiling.teams.width_bits - tiling.column_bits;
    const int lane_bits = tiling.column_bits - std::countr_zero(unsigned{N});
    const int thread_bits = max(tiling.teams.bits() - line_bits, kSectorBits + 0);
    const int column = (thread & ((1 << lane_bits) - 1)) * N;
    const int row = (thread & ((1 << thread_bits) - 1)) >> lane_bits;
    if (column >= work.columns) return;
    DIMWISE_NO_UNROLL
    for (int line = thread >> thread_bits; line < work.lines;
         line += int(blockDim.x) >> thread_bits) {
      move_column<Stored, N>(work.corner[slot] + column * axes[kColumns].stride[slot] +
                                 line * axes[kLines].stride[slot],
                             shared + (line * tiling.line_pitch + column) * int{sizeof(T)}, row,
                             1 << (thread_bits - lane_bits));
    }
  }

  // Moves every `apart`-th row from `next` on, of the column at `offset` and `at`. A batch first
  // loads all its steps, and then asks for all its rows.
  template <class Stored, int N>
  __device__ __forceinline__ void move_column(int64_t offset, int at, int next, int apart) const {
    constexpr bool kIsCopy = std::is_same_v<Stored, T> && (Stores || N * sizeof(T) >= 4);
    constexpr int kBatch = !exists<Stored> ? 1 : Stores ? 4 : 8;
    const int pitch = tiling.pitch * int{sizeof(T)};
    const int64_t* const order = tiling.groups.order;
    const auto steps = uint64_t(tiling.groups.steps);
    char* const column = static_cast<char*>(operand.data) + offset * int64_t{sizeof(Stored)};
    const auto step_bytes = uint32_t(tiling.layout.axes[kSteps].stride[slot] * sizeof(Stored));
    bool is_bad = false;

    DIMWISE_NO_UNROLL
    for (; next < rows; next += kBatch * apart) {
      uint64_t step[kBatch];
      DIMWISE_UNROLL
      for (int k = 0; k < kBatch; ++k) step[k] = first + min(next + k * apart, rows - 1);
      if (order) {
        DIMWISE_UNROLL
        for (int k = 0; k < kBatch; ++k) step[k] = order[step[k]];
        DIMWISE_UNROLL
        for (int k = 0; k < kBatch; ++k) is_bad |= step[k] >= steps;
        if (is_bad) break;
      }
      if constexpr (!exists<Stored>) {
        DIMWISE_PATH("sorted steps of any layout");
        move_any(offset, int64_t(step[0]), at + next * pitch);
      } else {
        [[maybe_unused]] Pack<Stored, N> held[kBatch];
        DIMWISE_UNROLL
        for (int k = 0, row = next; k < kBatch; ++k, row += apart) {
          auto* const pack =
              reinterpret_cast<Pack<Stored, N>*>(column + uint64_t{uint32_t(step[k])} * step_bytes);
          if constexpr (kIsCopy) {
            if (row < rows) move<sizeof *pack>(pack->of, at + row * pitch);
          } else if constexpr (Stores) {
            if (row < rows) *pack = converted<Stored>(in_shared<Pack<T, N>>(at + row * pitch));
          } else {
            held[k] = *pack;
          }
        }
        if constexpr (!kIsCopy && !Stores) {
          DIMWISE_UNROLL
          for (int k = 0, row = next; k < kBatch; ++k, row += apart) {
            if (row < rows) in_shared<Pack<T, N>>(at + row * pitch) = converted<T>(held[k]);
          }
        }
      }
    }
    if (is_bad) refuse_order();
  }
};

// This is out of line, so that it is compiled once for each type, and not for each accumulator.
template <class T, bool Stores>
__device__ __attribute__((noinline)) void move_tile(const GroupTiling& tiling, Tile tile, Slot slot,
                                                    int shared) {
  TileMover<T, Stores>{tiling, slot, tile.rows, tiling.work().part.begin + tile.offset,
                       shared + tile.origin * int{sizeof(T)}}
      .run();
}

// `shared` is what GroupTiling::reserve_tile() gave. The tile is there after wait_for_tiles().
template <class T>
__device__ __forceinline__ void fetch(const GroupTiling& tiling, Tile tile, Slot slot, int shared) {
  move_tile<T, false>(tiling, tile, slot, shared);
}
template <class T>
__device__ __forceinline__ void store(const GroupTiling& tiling, Tile tile, Slot slot, int shared) {
  move_tile<T, true>(tiling, tile, slot, shared);
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
