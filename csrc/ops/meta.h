// What a meta function says about a call, and the checks that meta functions share. All of it works
// on symbolic sizes, so one function serves eager calls, out=, the Meta device and torch.compile.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <bitset>

#include "core/plan.h"

namespace dimwise {

using at::Tensor;
using DimSet = std::bitset<kMaxDims>;

struct ResultSpec {
  at::SymDimVector sizes;
  at::ScalarType dtype;
  at::DimVector order{};  // the dims from slowest to fastest; empty for contiguous
};

struct Meta {
  const char* op;
  c10::SmallVector<const Tensor*, 3> inputs;  // `self` first
  c10::SmallVector<ResultSpec, 2> results;
  bool can_overwrite_input = false;

  // Checks the number of dims, and that all inputs share a device.
  Meta(const char* op, const Tensor& self);
  void add_input(const char* argument, const Tensor& tensor);

  const Tensor& self() const { return *inputs[0]; }

  // A 0-dim tensor accepts dim 0 and -1.
  int64_t wrap_dim(int64_t dim) const;
  // Rejects repeats.
  DimSet wrap_dims(at::IntArrayRef dims) const;
  // No dim, or an empty list, means every dim.
  DimSet reduced_dims(at::OptionalIntArrayRef dims) const;

  void add_result_like_self(at::ScalarType dtype);
  void add_reduced_result(const DimSet& dims, bool keepdim, at::ScalarType dtype);
};

// Integers and bool become the default floating dtype.
at::ScalarType floating_dtype(at::ScalarType dtype);

void check_out_dtype(const char* op, const Tensor& out, at::ScalarType expected);
void check_out_castable(const char* op, const Tensor& out, at::ScalarType computed);

}  // namespace dimwise
