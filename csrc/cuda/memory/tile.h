// An operand's tile in shared memory, as elements of the type that a kernel is compiled for. This
// is the only code that knows strides, alignment and other dtypes. A whole block calls each member.
#pragma once

#include "cuda/memory/access.h"
#include "cuda/memory/transfer.h"

namespace dimwise::DIMWISE_TARGET {

// What one access moves.
template <size_t Bytes>
struct alignas(Bytes) Word {
  using Piece =
      std::conditional_t<Bytes == 1, uint8_t, std::conditional_t<Bytes == 2, uint16_t, uint32_t>>;
  Piece pieces[Bytes / sizeof(Piece)];
};

template <class T>
__device__ __forceinline__ T& in_shared(int byte) {
  return *reinterpret_cast<T*>(shared_memory() + byte);
}

// From global to shared memory, and done after wait_for_copies().
template <class T>
__device__ __forceinline__ void fetch_whole(T& to, const T& from) {
  using Piece = Word<std::min<size_t>(sizeof(T) & -sizeof(T), kPackBytes)>;
  DIMWISE_UNROLL
  for (size_t i = 0; i < sizeof(T) / sizeof(Piece); ++i)
    copy_async(reinterpret_cast<Piece*>(&to) + i, reinterpret_cast<const Piece*>(&from) + i);
}

// The same element in both memories.
struct Twin {
  char* global;
  int shared;

  __device__ __forceinline__ Twin operator+(const Step& step) const {
    return {global + step.global, shared + step.shared};
  }
  __device__ __forceinline__ Twin operator+(int bytes) const {
    return {global + unsigned(bytes), shared + bytes};
  }
};

struct Fetch {
  template <size_t Bytes>
  __device__ __forceinline__ void move(const Twin& at) const {
    const auto* const from = reinterpret_cast<const Word<Bytes>*>(at.global);
    if constexpr (Bytes >= 4) {
      copy_async(&in_shared<Word<Bytes>>(at.shared), from);
    } else {
      in_shared<Word<Bytes>>(at.shared) = *from;
    }
  }
};
struct Store {
  template <size_t Bytes>
  __device__ __forceinline__ void move(const Twin& at) const {
    *reinterpret_cast<Word<Bytes>*>(at.global) = in_shared<Word<Bytes>>(at.shared);
  }
};

// A thread's share of one transfer.
class Mover {
 public:
  __device__ __forceinline__ Mover(const Transfer& transfer, const Box& box, Twin corner)
      : transfer_(transfer),
        lane_(int(threadIdx.x) & ((1 << transfer.lane_bits) - 1)),
        run_(transfer.count(Transfer::kRun, box)),
        sheets_(box[kSteps] > 0 ? transfer.count(Transfer::kSheets, box) : 0) {
    const int row = int(threadIdx.x) >> transfer.lane_bits;
    rows_ = (transfer.count(Transfer::kRows, box) - row + (1 << transfer.row_bits) - 1) >>
            transfer.row_bits;
    first_ = corner + transfer.backwards * (box[kSteps] - 1) + transfer.step[Transfer::kRows] * row;
  }

  // Calls f(twin) for each element, `Batch` at a time.
  template <int Batch, class F>
  __device__ __forceinline__ void for_elements(const F& f) const {
    for_sheets([&](const Twin& row) {
      sweep<Batch>(row + transfer_.step[Transfer::kRun] * lane_, run_, transfer_.by_element, f);
    });
  }

  template <int Size, class Way>
  __device__ __forceinline__ void move(const Way& way) const {
    const auto move_element = [&](const Twin& at) { way.template move<Size>(at); };
    if (!transfer_.has_packs || (uintptr_t(first_.global) - first_.shared) % kPackBytes != 0) {
      DIMWISE_PATH("move elements");
      return for_elements<4>(move_element);
    }
    for_sheets([&](const Twin& row) {
      DIMWISE_PATH("move packs");
      const int bytes = run_ * Size, head = min(-row.shared & (kPackBytes - 1), bytes);
      const int packed = (bytes - head) & -kPackBytes;
      sweep<4>(row + (head + lane_ * kPackBytes), int(unsigned(packed) / kPackBytes),
               transfer_.by_pack, [&](const Twin& at) { way.template move<kPackBytes>(at); });
      DIMWISE_NO_UNROLL
      for (int loose = lane_ * Size; loose < bytes - packed; loose += Size << transfer_.lane_bits) {
        DIMWISE_PATH("move the ends of runs");
        walk<4>(row + (loose < head ? loose : loose + packed), rows_, transfer_.down, move_element);
      }
    });
  }

 private:
  template <class F>
  __device__ __forceinline__ void for_sheets(const F& f) const {
    Twin row = first_;
    DIMWISE_NO_UNROLL
    for (int left = sheets_; left > 0; --left) {
      f(row);
      row = row + transfer_.step[Transfer::kSheets];
    }
  }

  template <int Batch, class F>
  __device__ __forceinline__ static void walk(Twin at, int count, const Step& step, const F& f) {
    in_batches<Batch>(count, [&](int /*i*/) {
      f(at);
      at = at + step;
    });
  }

  // The thread's share of `units` units in each of its rows.
  template <int Batch, class F>
  __device__ __forceinline__ void sweep(Twin start, int units, const Transfer::Loops& loops,
                                        const F& f) const {
    const int own = (units - lane_ + (1 << transfer_.lane_bits) - 1) >> transfer_.lane_bits;
    const int inner = transfer_.goes_down ? rows_ : own;
    DIMWISE_NO_UNROLL
    for (int outer = transfer_.goes_down ? own : rows_; outer > 0; --outer) {
      walk<Batch>(start, inner, loops.inner, f);
      start = start + loops.outer;
    }
  }

  const Transfer& transfer_;
  int lane_, run_, sheets_, rows_ = 0;
  Twin first_{};
};

// Stored elements go to their places as they are, so that many loads are in flight, and are
// converted there. Those that do not fit are converted on the way.
template <class T>
__device__ __attribute__((noinline)) void fetch_converted(Operand operand, const Staging& staging,
                                                          Box box, Twin corner) {
  const Mover mover(staging.transfer, box, corner);
  if (staging.transfer.stored_bytes > int{sizeof(T)}) {
    return mover.for_elements<1>([&](const Twin& at) {
      operand.data = at.global;
      in_shared<T>(at.shared) = read_converted<T>(operand, 0);
    });
  }
  DIMWISE_PATH("convert a tile");
  const auto fetch = [&]<size_t Bytes>() {
    if constexpr (Bytes <= sizeof(T)) {
      if (staging.transfer.stored_bytes != int{Bytes}) return;
      mover.for_elements < Bytes<4 ? 4 : 1>([](const Twin& at) { Fetch{}.move<Bytes>(at); });
    }
  };
  [&]<size_t... Log>(std::index_sequence<Log...>) {
    (fetch.template operator()<size_t{1} << Log>(), ...);
  }(std::make_index_sequence<5>{});
  wait_for_copies();
  __syncthreads();

  const int first = staging.placement.start + int(threadIdx.x * sizeof(T));
  const int end = staging.placement.start + staging.placement.bytes;
  const int apart = int(blockDim.x * sizeof(T));
  visit_type(AllTypes{}, operand.dtype, [&]<class Stored>() {
    if constexpr (sizeof(Stored) <= sizeof(T)) {
      DIMWISE_NO_UNROLL
      for (int at = first; at < end; at += apart)
        in_shared<T>(at) =
            convert<T>(resolve(in_shared<Stored>(at), operand.conjugated, operand.negated));
    }
  });
}

template <class T>
__device__ __attribute__((noinline)) void store_converted(Operand operand, const Transfer& transfer,
                                                          Box box, Twin corner) {
  Mover(transfer, box, corner).for_elements<1>([&](const Twin& at) {
    operand.data = at.global;
    write_converted(operand, 0, in_shared<T>(at.shared));
  });
}

// Evenly spaced elements of a tile.
template <class T>
struct Strand {
  int first, apart;  // in bytes

  __device__ __forceinline__ T& operator[](int i) const { return in_shared<T>(first + i * apart); }
};

template <class T>
class Tile {
 public:
  // For the box of `operand` whose first element is at `offset`.
  __device__ __forceinline__ Tile(const Staging& staging, const Operand& operand, int64_t offset)
      : staging_(staging), corner_{address(operand, staging.transfer, offset), 0} {
    const int unshifted = staging.placement.corner;
    corner_.shared =
        unshifted + int((uintptr_t(corner_.global) - unshifted) & (kCacheLineBytes - sizeof(T)));
  }

  // It may be read after wait_for_tiles().
  __device__ __forceinline__ void fetch(const Operand& operand, const Box& box) const {
    if (!staging_.transfer.is_native) return fetch_converted<T>(operand, staging_, box, corner_);
    Mover(staging_.transfer, box, corner_).move<sizeof(T)>(Fetch{});
  }

  // To its own operand, or to another.
  __device__ __forceinline__ void store(const Transfer& transfer, const Operand& operand,
                                        int64_t offset, const Box& box) const {
    const Twin corner{address(operand, transfer, offset), corner_.shared};
    if (!transfer.is_native) return store_converted<T>(operand, transfer, box, corner);
    Mover(transfer, box, corner).move<sizeof(T)>(Store{});
  }

  // A slice's steps from `first` on, `apart` at a time.
  __device__ __forceinline__ Strand<T> strand(const Slice& slice, int first, int apart = 1) const {
    const Box& stride = staging_.placement.stride;
    return {corner_.shared + slice.column * stride[kColumns] + slice.line * stride[kLines] +
                first * stride[kSteps],
            apart * stride[kSteps]};
  }

 private:
  __device__ __forceinline__ static char* address(const Operand& operand, const Transfer& transfer,
                                                  int64_t offset) {
    return static_cast<char*>(operand.data) + offset * transfer.stored_bytes;
  }

  const Staging& staging_;
  Twin corner_;
};

// For an operand that an algorithm does not have.
template <>
class Tile<None> {
 public:
  __device__ Tile(const Staging& /*staging*/, const Operand& /*operand*/, int64_t /*offset*/) {}
  __device__ void fetch(const Operand& /*operand*/, const Box& /*box*/) const {}
  __device__ Strand<None> strand(const Slice& /*slice*/, int /*first*/, int /*apart*/ = 1) const {
    return {};
  }
};

template <class T>
inline constexpr size_t kBytesInTile = exists<T> ? sizeof(T) : 0;

__device__ __forceinline__ void wait_for_tiles() {
  wait_for_copies();
  __syncthreads();
}

}  // namespace dimwise::DIMWISE_TARGET
