// Copies an operand's tile between global and shared memory, as planned in transfer.h. In shared
// memory the elements have the type that the kernel is compiled for, so the kernel need not know
// the operand's strides, alignment or dtype. The whole block must call fetch() and store().
#pragma once

#include "cuda/memory/access.h"
#include "cuda/memory/transfer.h"

namespace dimwise::DIMWISE_TARGET {

// The bytes that one load or store moves.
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

// Starts to copy one object from global to shared memory. It is there after wait_for_copies().
template <class T>
__device__ __forceinline__ void fetch_object(T& to, const T& from) {
  using Piece = Word<std::min<size_t>(sizeof(T) & -sizeof(T), kPackBytes)>;
  DIMWISE_UNROLL
  for (size_t i = 0; i < sizeof(T) / sizeof(Piece); ++i)
    copy_async(reinterpret_cast<Piece*>(&to) + i, reinterpret_cast<const Piece*>(&from) + i);
}

// The addresses of one element in global and in shared memory.
struct AddressPair {
  char* global;
  int shared;

  __device__ __forceinline__ AddressPair operator+(const Step& step) const {
    return {global + step.global, shared + step.shared};
  }
  __device__ __forceinline__ AddressPair operator+(int bytes) const {
    return {global + unsigned(bytes), shared + bytes};
  }
};

struct Fetch {
  template <size_t Bytes>
  __device__ __forceinline__ void move(const AddressPair& at) const {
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
  __device__ __forceinline__ void move(const AddressPair& at) const {
    *reinterpret_cast<Word<Bytes>*>(at.global) = in_shared<Word<Bytes>>(at.shared);
  }
};

// Carries out the calling thread's share of a Transfer.
class TileCopier {
 public:
  __device__ __forceinline__ TileCopier(const Transfer& transfer, const Box& box,
                                        AddressPair corner)
      : transfer_(transfer),
        lane_(int(threadIdx.x) & ((1 << transfer.lane_bits) - 1)),
        run_(transfer.count(Transfer::kRun, box)),
        sheets_(box[kSteps] > 0 ? transfer.count(Transfer::kSheets, box) : 0) {
    const int row = int(threadIdx.x) >> transfer.lane_bits;
    rows_ = (transfer.count(Transfer::kRows, box) - row + (1 << transfer.row_bits) - 1) >>
            transfer.row_bits;
    first_ = corner + transfer.backwards * (box[kSteps] - 1) + transfer.step[Transfer::kRows] * row;
  }

  // Calls f(addresses) for each of the thread's elements, `Batch` at a time.
  template <int Batch, class F>
  __device__ __forceinline__ void for_elements(const F& f) const {
    for_sheets([&](const AddressPair& row) {
      sweep<Batch>(row + transfer_.step[Transfer::kRun] * lane_, run_, transfer_.by_element, f);
    });
  }

  template <int Size, class Way>
  __device__ __forceinline__ void move(const Way& way) const {
    const auto move_element = [&](const AddressPair& at) { way.template move<Size>(at); };
    if (!transfer_.has_packs || (uintptr_t(first_.global) - first_.shared) % kPackBytes != 0) {
      DIMWISE_PATH("move elements");
      return for_elements<4>(move_element);
    }
    for_sheets([&](const AddressPair& row) {
      DIMWISE_PATH("move packs");
      // Each run is a head up to the first 16-byte boundary, then whole packs, and then a tail. The
      // head and the tail move an element at a time.
      const int bytes = run_ * Size, head = min(-row.shared & (kPackBytes - 1), bytes);
      const int packed = (bytes - head) & -kPackBytes;
      sweep<4>(row + (head + lane_ * kPackBytes), int(unsigned(packed) / kPackBytes),
               transfer_.by_pack,
               [&](const AddressPair& at) { way.template move<kPackBytes>(at); });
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
    AddressPair row = first_;
    DIMWISE_NO_UNROLL
    for (int left = sheets_; left > 0; --left) {
      f(row);
      row = row + transfer_.step[Transfer::kSheets];
    }
  }

  template <int Batch, class F>
  __device__ __forceinline__ static void walk(AddressPair at, int count, const Step& step,
                                              const F& f) {
    in_batches<Batch>(count, [&](int /*i*/) {
      f(at);
      at = at + step;
    });
  }

  // Calls f on the thread's share of each of its rows, where a row has `units` elements or packs.
  template <int Batch, class F>
  __device__ __forceinline__ void sweep(AddressPair start, int units, const Transfer::Loops& loops,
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
  AddressPair first_{};
};

// Fetches a tile that needs converting. Elements are first copied to their places unchanged, so
// that many loads are in flight, and are then converted in shared memory. Elements that are wider
// than T do not fit there, and are converted one by one as they are read.
template <class T>
__device__ __attribute__((noinline)) void fetch_converted(Operand operand, const Staging& staging,
                                                          Box box, AddressPair corner) {
  const TileCopier copier(staging.transfer, box, corner);
  if (staging.transfer.stored_bytes > int{sizeof(T)}) {
    return copier.for_elements<1>([&](const AddressPair& at) {
      operand.data = at.global;
      in_shared<T>(at.shared) = read_converted<T>(operand, 0);
    });
  }
  DIMWISE_PATH("convert a tile");
  const auto fetch = [&]<size_t Bytes>() {
    if constexpr (Bytes <= sizeof(T)) {
      if (staging.transfer.stored_bytes != int{Bytes}) return;
      copier.for_elements<(Bytes < 4 ? 4 : 1)>(
          [](const AddressPair& at) { Fetch{}.move<Bytes>(at); });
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
                                                          Box box, AddressPair corner) {
  TileCopier(transfer, box, corner).for_elements<1>([&](const AddressPair& at) {
    operand.data = at.global;
    write_converted(operand, 0, in_shared<T>(at.shared));
  });
}

// A view of evenly spaced elements in shared memory.
template <class T>
struct SharedSpan {
  int first, apart;  // in bytes

  __device__ __forceinline__ T& operator[](int i) const { return in_shared<T>(first + i * apart); }
};

template <class T>
class Tile {
 public:
  // Describes the tile of `operand` whose first element is at `offset`. The tile is shifted in
  // shared memory so that this element keeps its address modulo a cache line.
  __device__ __forceinline__ Tile(const Staging& staging, const Operand& operand, int64_t offset)
      : staging_(staging), corner_{address(operand, staging.transfer, offset), 0} {
    const int unshifted = staging.placement.corner;
    corner_.shared =
        unshifted + int((uintptr_t(corner_.global) - unshifted) & (kCacheLineBytes - sizeof(T)));
  }

  // Starts to load the tile, which may be read after wait_for_tiles().
  __device__ __forceinline__ void fetch(const Operand& operand, const Box& box) const {
    if (!staging_.transfer.is_native) return fetch_converted<T>(operand, staging_, box, corner_);
    TileCopier(staging_.transfer, box, corner_).move<sizeof(T)>(Fetch{});
  }

  // Writes the tile to `operand`, which need not be the operand that it was fetched from.
  __device__ __forceinline__ void store(const Transfer& transfer, const Operand& operand,
                                        int64_t offset, const Box& box) const {
    const AddressPair corner{address(operand, transfer, offset), corner_.shared};
    if (!transfer.is_native) return store_converted<T>(operand, transfer, box, corner);
    TileCopier(transfer, box, corner).move<sizeof(T)>(Store{});
  }

  // A view of every `apart`-th step of a slice, from step `first` on.
  __device__ __forceinline__ SharedSpan<T> span(const Slice& slice, int first,
                                                int apart = 1) const {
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
  AddressPair corner_;
};

// An empty tile, for an optional operand that the algorithm does not have.
template <>
class Tile<None> {
 public:
  __device__ Tile(const Staging& /*staging*/, const Operand& /*operand*/, int64_t /*offset*/) {}
  __device__ void fetch(const Operand& /*operand*/, const Box& /*box*/) const {}
  __device__ SharedSpan<None> span(const Slice& /*slice*/, int /*first*/, int /*apart*/ = 1) const {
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
