// CUB's nearest equivalents on contiguous rows, as marks of what the card can do. They accumulate
// in float32, and but for the fixed one, the scans' bits can differ from run to run.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_reduce.cuh>

namespace {

// CUB accumulates in the type that this returns.
struct Add {
  __host__ __device__ float operator()(float a, float b) const { return a + b; }
};

struct RowOf {
  int length;
  __host__ __device__ int operator()(int i) const { return i / length; }
};

struct RowStart {
  int length;
  __host__ __device__ int operator()(int row) const { return row * length; }
};

template <class T>
cudaError_t sum(const T* x, T* y, int rows, int length, void* scratch, size_t bytes,
                cudaStream_t stream) {
  if (rows == 1) return cub::DeviceReduce::Reduce(scratch, bytes, x, y, length, Add{}, 0.f, stream);
  const auto starts =
      thrust::make_transform_iterator(thrust::counting_iterator<int>(0), RowStart{length});
  return cub::DeviceSegmentedReduce::Reduce(scratch, bytes, x, y, rows, starts, starts + 1, Add{},
                                            0.f, stream);
}

template <class T>
cudaError_t cumsum(const T* x, T* y, int rows, int length, void* scratch, size_t bytes,
                   cudaStream_t stream) {
  if (rows == 1) return cub::DeviceScan::InclusiveScan(scratch, bytes, x, y, Add{}, length, stream);
  const auto keys =
      thrust::make_transform_iterator(thrust::counting_iterator<int>(0), RowOf{length});
  return cub::DeviceScan::InclusiveScanByKey(scratch, bytes, keys, x, y, Add{}, rows * length,
                                             cuda::std::equal_to<>{}, stream);
}

#if CUB_VERSION >= 300500
// One line. CUB takes its scratch from the stream's pool, which is told to keep what it has.
cudaError_t fixed_cumsum(const float* x, float* y, int /*rows*/, int length, void* /*scratch*/,
                         size_t /*bytes*/, cudaStream_t stream) {
  [[maybe_unused]] static const cudaError_t kKept = [] {
    cudaMemPool_t pool{};
    uint64_t everything = UINT64_MAX;
    cudaDeviceGetDefaultMemPool(&pool, 0);
    return cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything);
  }();
  const auto fixed = cuda::execution::require(cuda::execution::determinism::run_to_run);
  return cub::DeviceScan::InclusiveSum(x, y, length,
                                       cuda::std::execution::env{cuda::stream_ref{stream}, fixed});
}
#endif

}  // namespace

#define EXPORT(op, dtype, T)                                                                       \
  extern "C" int op##_##dtype(const T* x, T* y, int rows, int length, void* scratch, size_t bytes, \
                              cudaStream_t stream) {                                               \
    return op(x, y, rows, length, scratch, bytes, stream);                                         \
  }

EXPORT(sum, float32, float)
EXPORT(sum, float16, __half)
EXPORT(sum, bfloat16, __nv_bfloat16)
EXPORT(cumsum, float32, float)
EXPORT(cumsum, float16, __half)
EXPORT(cumsum, bfloat16, __nv_bfloat16)
#if CUB_VERSION >= 300500
EXPORT(fixed_cumsum, float32, float)
#endif
