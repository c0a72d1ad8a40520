// Moves a warp's stretches between memory and registers. In memory, neighbouring lanes take
// neighbouring packs, so that accesses coalesce; the packs change hands in shared memory.
#pragma once

#include "cuda/access.h"
#include "cuda/geometry.h"

namespace dimwise::DIMWISE_TARGET {

template <class T, int K>
struct RowMover {
  static constexpr int N = kPackSize<T>, U = K / N;
  static constexpr int kPacksInBanks = 8;  // a gap after as many keeps lanes out of the same bank
  struct Exchange {
    Pack<T> of[kMaxBlockThreads / kWarp][kWarp * U + kWarp * U / kPacksInBanks];
  };

  Access<T> access;
  int64_t stride;
  Pack<T>* room;

  __device__ __forceinline__ RowMover(const Layout& layout, Slot slot)
      : access{layout.operands[slot]}, stride(layout.steps.stride[slot]) {
    DIMWISE_SHARED(Exchange, shared);
    room = shared.of[threadIdx.x / kWarp];
  }

  __device__ __forceinline__ void read(Pack<T> (&packs)[U], int64_t offset, int count) const {
    for_coalesced(offset, count, [&](int u, int64_t at, int left) {
      packs[u] = access.template read_pack<N>(at, stride, left);
    });
    exchange(
        packs, [](int lane, int u) { return u * kWarp + lane; },
        [](int lane, int u) { return lane * U + u; });
  }

  __device__ __forceinline__ void write(Pack<T> (&packs)[U], int64_t offset, int count) const {
    exchange(
        packs, [](int lane, int u) { return lane * U + u; },
        [](int lane, int u) { return u * kWarp + lane; });
    for_coalesced(offset, count, [&](int u, int64_t at, int left) {
      access.write_pack(at, stride, left, packs[u]);
    });
  }

 private:
  template <class F>
  __device__ __forceinline__ void for_coalesced(int64_t offset, int count, const F& f) const {
    const int lane = int(threadIdx.x) % kWarp, skipped = lane % U * N;
    DIMWISE_UNROLL
    for (int u = 0; u < U; ++u) {
      const int owner = (u * kWarp + lane) / U;
      const int64_t at = shuffle(offset, owner) + skipped * stride;
      f(u, at, shuffle(count, owner) - skipped);
    }
  }

  template <class From, class To>
  __device__ __forceinline__ void exchange(Pack<T> (&packs)[U], const From& from,
                                           const To& to) const {
    const int lane = int(threadIdx.x) % kWarp;
    const auto place = [&](int pack) -> Pack<T>& { return room[pack + pack / kPacksInBanks]; };
    DIMWISE_UNROLL
    for (int u = 0; u < U; ++u) place(from(lane, u)) = packs[u];
    __syncwarp();
    DIMWISE_UNROLL
    for (int u = 0; u < U; ++u) packs[u] = place(to(lane, u));
    __syncwarp();  // before the next exchange overwrites them
  }
};

template <class T, int N, int U>
__device__ __forceinline__ RowMover<T, N * U> row_mover(const Layout& layout, Slot slot,
                                                        const Pack<T, N> (& /*packs*/)[U]) {
  return {layout, slot};
}

}  // namespace dimwise::DIMWISE_TARGET
