// CUB's nearest equivalents on contiguous float32, as marks of what the card can do. They
// accumulate in float32, and the scans' bits can differ from run to run.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_reduce.cuh>

namespace {

struct RowOf {
  int length;
  __host__ __device__ int operator()(int i) const { return i / length; }
};

struct RowStart {
  int length;
  __host__ __device__ int operator()(int row) const { return row * length; }
};

}  // namespace

// Each returns a cudaError_t.
extern "C" int sum_rows(const float* x, float* y, int rows, int length, void* scratch, size_t bytes,
                        cudaStream_t stream) {
  if (rows == 1) return cub::DeviceReduce::Sum(scratch, bytes, x, y, length, stream);
  const auto starts =
      thrust::make_transform_iterator(thrust::counting_iterator<int>(0), RowStart{length});
  return cub::DeviceSegmentedReduce::Sum(scratch, bytes, x, y, rows, starts, starts + 1, stream);
}

extern "C" int cumsum_rows(const float* x, float* y, int rows, int length, void* scratch,
                           size_t bytes, cudaStream_t stream) {
  if (rows == 1) return cub::DeviceScan::InclusiveSum(scratch, bytes, x, y, length, stream);
  const auto keys =
      thrust::make_transform_iterator(thrust::counting_iterator<int>(0), RowOf{length});
  return cub::DeviceScan::InclusiveSumByKey(scratch, bytes, keys, x, y, rows * length,
                                            cuda::std::equal_to<>{}, stream);
}
