// Differences of values or coordinates that a GPU kernel reads straight from memory.
#pragma once

#include "cuda/memory/access.h"
#include "ops/gradient/stencil.h"

namespace dimwise::DIMWISE_TARGET {

// Returns the element of `points` at offset `later` minus the one at `earlier`. Integers are
// subtracted before they are rounded.
template <class Lane>
__device__ __forceinline__ Lane difference(const Operand& points, int64_t later, int64_t earlier) {
  const auto read_as = [&]<class T>() {
    const auto read = [&](int64_t i) {
      return convert<ComputeType<T>>(read_element<T>(points, i));
    };
    return convert<Lane>(distance<T>(read(later), read(earlier), sign_bit_of(points.dtype)));
  };
  if (points.dtype == DType::Float) return read_as.template operator()<float>();
  return is_integral(points.dtype) ? read_as.template operator()<int64_t>()
                                   : read_as.template operator()<Lane>();
}

}  // namespace dimwise::DIMWISE_TARGET
