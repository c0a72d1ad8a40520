// Reading and writing operands: 16 bytes at a time where their type, stride and address allow, and
// an element at a time otherwise. A thread gets the same elements either way.
#pragma once

#include "core/plan.h"
#include "cuda/platform.h"
#include "simd/convert.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr int kPackBytes = 16;  // the widest access that a thread can make
template <class T>
inline constexpr int kPackSize = kPackBytes / sizeof(T);

template <class T, int N = kPackSize<T>>
struct alignas(N * sizeof(T) < kPackBytes ? N * sizeof(T) : kPackBytes) Pack {
  T at[N];
};

template <class T, int N>
__device__ __forceinline__ Pack<T, N> reversed(Pack<T, N> pack) {
  Pack<T, N> other;
  DIMWISE_UNROLL
  for (int n = 0; n < N; ++n) other.at[n] = pack.at[N - 1 - n];
  return other;
}

// Visits the operand's element type. with_type is for the host alone.
template <class F, class... T>
__device__ __forceinline__ void visit_element(Types<T...>, const Operand& operand, int64_t offset,
                                              const F& f) {
  ((operand.dtype == dtype_of<T> ? f(static_cast<T*>(operand.data)[offset]) : void()), ...);
}

// Out of line, so that a kernel pays one call for all the dtypes that it is not compiled for.
template <class T>
__device__ __attribute__((noinline)) T read_converted(Operand operand, int64_t offset) {
  DIMWISE_PATH("converting read");
  T value{};
  visit_element(AllTypes{}, operand, offset, [&](const auto& element) {
    value = convert<T>(resolve(element, operand.conjugated, operand.negated));
  });
  return value;
}

template <class T>
__device__ __attribute__((noinline)) void write_converted(Operand operand, int64_t offset,
                                                          T value) {
  DIMWISE_PATH("converting write");
  value = resolve(value, operand.conjugated, operand.negated);
  visit_element(AllTypes{}, operand, offset, [&](auto& element) {
    element = convert<std::remove_reference_t<decltype(element)>>(value);
  });
}

template <class T, int N>
__device__ __attribute__((noinline)) Pack<T, N> read_odd_pack(Operand operand, int64_t offset,
                                                              int64_t stride, int64_t count);

// An operand, seen as elements of type T.
template <class T>
struct Access {
  const Operand& operand;

  __device__ bool is_native() const { return dimwise::is_native(operand, dtype_of<T>); }
  __device__ T* address(int64_t offset) const { return static_cast<T*>(operand.data) + offset; }

  __device__ T read(int64_t offset) const {
    return is_native() ? *address(offset) : read_converted<T>(operand, offset);
  }
  __device__ void write(int64_t offset, T value) const {
    if (is_native()) {
      *address(offset) = value;
    } else {
      write_converted(operand, offset, value);
    }
  }

  template <int N>
  __device__ bool is_packed(int64_t offset, int64_t stride, int64_t count) const {
    return count >= N && (N == 1 || stride == 1) && is_native() &&
           reinterpret_cast<uintptr_t>(address(offset)) % alignof(Pack<T, N>) == 0;
  }

  // Of the N elements, only the first `count` exist. The rest read as 0.
  template <int N>
  __device__ __forceinline__ Pack<T, N> read_pack(int64_t offset, int64_t stride,
                                                  int64_t count) const {
    if (is_packed<N>(offset, stride, count)) {
      DIMWISE_PATH("packed read");
      return *reinterpret_cast<const Pack<T, N>*>(address(offset));
    }
    if (N > 1 && is_packed<N>(offset - (N - 1), -stride, count)) {
      DIMWISE_PATH("backward packed read");
      return reversed(*reinterpret_cast<const Pack<T, N>*>(address(offset - (N - 1))));
    }
    DIMWISE_PATH("unpacked read");
    Pack<T, N> pack{};
    DIMWISE_UNROLL
    for (int n = 0; n < N; ++n) {
      if (n < count) pack.at[n] = read(offset + n * stride);
    }
    return pack;
  }

  template <int N>
  __device__ __forceinline__ void write_pack(int64_t offset, int64_t stride, int64_t count,
                                             const Pack<T, N>& pack) const {
    if (is_packed<N>(offset, stride, count)) {
      DIMWISE_PATH("packed write");
      *reinterpret_cast<Pack<T, N>*>(address(offset)) = pack;
      return;
    }
    if (N > 1 && is_packed<N>(offset - (N - 1), -stride, count)) {
      DIMWISE_PATH("backward packed write");
      *reinterpret_cast<Pack<T, N>*>(address(offset - (N - 1))) = reversed(pack);
      return;
    }
    DIMWISE_PATH("unpacked write");
    DIMWISE_UNROLL
    for (int n = 0; n < N; ++n) {
      if (n < count) write(offset + n * stride, pack.at[n]);
    }
  }

  // Packs that are `step` apart, of which the first `wanted` exist. The usual case is tested once,
  // so that no branch stands between one load and the next.
  template <int N, int U>
  __device__ __forceinline__ void read_packs(Pack<T, N> (&packs)[U], int wanted, int64_t offset,
                                             int64_t step, int64_t stride, int64_t count) const {
    if (wanted >= U && step % N == 0 && is_packed<N>(offset, stride, count)) {
      DIMWISE_PATH("several packed reads");
      DIMWISE_UNROLL
      for (int u = 0; u < U; ++u)
        packs[u] = *reinterpret_cast<const Pack<T, N>*>(address(offset + u * step));
      return;
    }
    DIMWISE_UNROLL
    for (int u = 0; u < U; ++u) {
      packs[u] = read_odd_pack<T, N>(operand, offset + u * step, stride, u < wanted ? count : 0);
    }
  }
};

// Out of line too, or ragged and strided packs would be most of a kernel's code.
template <class T, int N>
__device__ __attribute__((noinline)) Pack<T, N> read_odd_pack(Operand operand, int64_t offset,
                                                              int64_t stride, int64_t count) {
  return Access<T>{operand}.template read_pack<N>(offset, stride, count);
}

template <class T, int N>
__device__ __forceinline__ Access<T> access_to(const Operand& operand, const Pack<T, N>& /*like*/) {
  return {operand};
}

}  // namespace dimwise::DIMWISE_TARGET
