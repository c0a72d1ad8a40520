// Small kernels whose costs can be worked out on paper, to test tools/cuda_budget with.
#pragma once

#include "cuda/platform.h"

namespace dimwise::DIMWISE_TARGET {

struct alignas(16) Pack {
  float at[4];
};

// Each thread adds up `packs` packs of its block's tile, and writes its total.
struct SumJob {
  const float* x;
  float* totals;
  int packs;
  int float64_rounds, float32_rounds;  // of needless arithmetic on each pack
};

template <class Real>
__device__ __forceinline__ float stirred(float x, int rounds) {
  if (rounds == 0) return x;
  Real value = x;
  DIMWISE_NO_UNROLL
  for (int round = 0; round < rounds; ++round) value = mul_add(value, value, Real(0.125));
  return float(value);
}

template <bool Coalesced, int InFlight>
DIMWISE_KERNEL(1)
sum_tiles(const __grid_constant__ SumJob job) {
  const auto* tile = reinterpret_cast<const Pack*>(job.x);
  tile += int64_t{blockIdx.x} * blockDim.x * job.packs;
  float total = 0;
  DIMWISE_NO_UNROLL
  for (int first = 0; first < job.packs; first += InFlight) {
    Pack packs[InFlight];
    DIMWISE_UNROLL
    for (int u = 0; u < InFlight; ++u) {
      const int i = first + u;
      packs[u] = tile[Coalesced ? i * blockDim.x + threadIdx.x : threadIdx.x * job.packs + i];
    }
    DIMWISE_UNROLL
    for (int u = 0; u < InFlight; ++u) {
      float sum = (packs[u].at[0] + packs[u].at[1]) + (packs[u].at[2] + packs[u].at[3]);
      sum = stirred<double>(sum, job.float64_rounds);
      total += stirred<float>(sum, job.float32_rounds);
    }
  }
  job.totals[blockIdx.x * blockDim.x + threadIdx.x] = total;
}

// Asks for the next four packs before it adds up the last four.
__device__ __forceinline__ float pipelined_sum(const Pack* own, int packs) {
  Pack next[4];
  DIMWISE_UNROLL
  for (int u = 0; u < 4; ++u) next[u] = own[u * blockDim.x];
  float total = 0;
  DIMWISE_NO_UNROLL
  for (int first = 4; first <= packs; first += 4) {
    Pack last[4];
    DIMWISE_UNROLL
    for (int u = 0; u < 4; ++u) last[u] = next[u];
    if (first < packs) {
      DIMWISE_UNROLL
      for (int u = 0; u < 4; ++u) next[u] = own[(first + u) * blockDim.x];
    }
    DIMWISE_UNROLL
    for (const Pack& pack : last) total += (pack.at[0] + pack.at[1]) + (pack.at[2] + pack.at[3]);
  }
  return total;
}

DIMWISE_KERNEL(1)
sum_pipelined(const __grid_constant__ SumJob job) {
  const auto* tile = reinterpret_cast<const Pack*>(job.x);
  tile += int64_t{blockIdx.x} * blockDim.x * job.packs;
  job.totals[blockIdx.x * blockDim.x + threadIdx.x] = pipelined_sum(tile + threadIdx.x, job.packs);
}

// The compiler unrolls this loop as it likes.
DIMWISE_KERNEL(1)
sum_in_float64(const __grid_constant__ SumJob job) {
  const float* tile = job.x + int64_t{blockIdx.x} * blockDim.x * job.packs * 4;
  double total = 0;
  for (int i = 0; i < job.packs * 4; ++i) total += tile[i * blockDim.x + threadIdx.x];
  job.totals[blockIdx.x * blockDim.x + threadIdx.x] = float(total);
}

}  // namespace dimwise::DIMWISE_TARGET
