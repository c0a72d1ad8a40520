// Merges two stored states for each slice, or reads one, with a GPU thread or a vector lane to a
// slice.
#include "ops/engines.h"
#include "ops/streaming/pool.h"

namespace dimwise::DIMWISE_TARGET {
namespace {

struct PoolJob {
  PoolCall call;
  const double *own, *more;
  double* merged;
  int64_t slices, more_slice, more_word;  // more_slice and more_word are the strides of `more`

  DIMWISE_INLINE double of_more(int64_t slice, int word) const {
    return more[slice * more_slice + word * more_word];
  }
};

struct ReadJob {
  ReadPoolCall call;
  const double* state;
  double* results;
  int64_t slices;
};

#ifdef DIMWISE_GPU
DIMWISE_KERNEL(1) read_slices(const __grid_constant__ ReadJob job) {
  const int64_t slice = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (slice >= job.slices) return;
  job.results[slice] =
      Pool<double>::read(job.call, [&](int w) { return job.state[w * job.slices + slice]; });
}

void read_pool(const ReadJob& job, Context& context) {
  launch(read_slices, ceil_div(job.slices, tuning().block_threads), 0, job, context.stream());
}

DIMWISE_KERNEL(1) pool_slices(const __grid_constant__ PoolJob job) {
  const int64_t slice = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (slice >= job.slices) return;
  Pool<double>::merge(
      job.call, [&](int w) { return job.own[w * job.slices + slice]; },
      [&](int w) { return job.of_more(slice, w); },
      [&](int w, double word) { job.merged[w * job.slices + slice] = word; });
}

void pool(const PoolJob& job, Context& context) {
  launch(pool_slices, ceil_div(job.slices, tuning().block_threads), 0, job, context.stream());
}
#else
DIMWISE_HOT_LOOP void read_pool(const ReadJob job, Context& /*context*/) {
  for_lanes<double>(job.slices, [&]<class V>(int64_t slice) {
    store(job.results + slice, Pool<V>::read(job.call, [&](int w) {
            return load<V>(job.state + w * job.slices + slice);
          }));
  });
}

DIMWISE_HOT_LOOP void pool_slices(const PoolJob job, int64_t first, int64_t count) {
  for_lanes<double>(count, [&]<class V>(int64_t j) {
    const int64_t slice = first + j;
    const auto more = [&](int w) {
      if constexpr (width_of<V> == 1) {
        return job.of_more(slice, w);
      } else {
        double lanes[width_of<V>];
        DIMWISE_UNROLL
        for (int i = 0; i < width_of<V>; ++i) lanes[i] = job.of_more(slice + i, w);
        return load<V>(lanes);
      }
    };
    Pool<V>::merge(
        job.call, [&](int w) { return load<V>(job.own + w * job.slices + slice); }, more,
        [&](int w, const V& word) { store(job.merged + w * job.slices + slice, word); });
  });
}

void pool(const PoolJob& job, Context& context) {
  constexpr int64_t kRun = 256, kWorkForASlice = 64;
  parallel_for(context, ceil_div(job.slices, kRun), kRun * kWorkForASlice,
               [&](int64_t begin, int64_t end) {
                 pool_slices(job, begin * kRun, min(end * kRun, job.slices) - begin * kRun);
               });
}
#endif

}  // namespace

void run(const PoolCall& call, const Plan& plan, Context& context) {
  const auto words = [&](Slot slot) { return static_cast<double*>(plan.operands[slot].data); };
  pool({call, words(kInput), words(PoolCall::kMore), words(kResult), plan.kept[0].size,
        plan.kept[0].stride[PoolCall::kMore], plan.along[0].stride[PoolCall::kMore]},
       context);
}

void run(const ReadPoolCall& call, const Plan& plan, Context& context) {
  const auto words = [&](Slot slot) { return static_cast<double*>(plan.operands[slot].data); };
  read_pool({call, words(kInput), words(kResult), plan.kept[0].size}, context);
}

}  // namespace dimwise::DIMWISE_TARGET
