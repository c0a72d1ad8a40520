// The rules for dtypes that sums and products share. Each element is cast to `dtype`, or without
// that to out's, and integers give int64 by default. `identity` is what a skipped NaN counts as.
#pragma once

#include "glue/call/reduction.h"
#include "glue/call/scan.h"

namespace dimwise {

inline const std::string kArithmeticArguments = kReductionArguments + ", *, ScalarType? dtype=None";
inline const std::string kArithmeticScanArguments =
    "Tensor self, int dim, *, ScalarType? dtype=None, bool reverse=False, bool exclusive=False";

inline at::ScalarType summed_dtype(at::ScalarType dtype) {
  return is_integral(dtype) ? at::kLong : dtype;
}

class ArithmeticReduction : public Reduction {
 public:
  void take_outs(at::TensorList outs) override;

 protected:
  // ATen has a default overload for the whole tensor, and `overload` for some dims.
  ArithmeticReduction(const Arguments& arguments, int identity, const char* overload)
      : Reduction(arguments), given_dtype_(arguments.dtype()), identity_(identity) {
    if (!skips_nan_ && (keepdim_ || !arguments["dim"].isNone())) aten_overload = overload;
  }

  // Adds a result of the `usual` dtype, unless `dtype=` gives another.
  void add_arithmetic_result(at::ScalarType usual);

  OptionalDtype given_dtype_;
  bool is_logical_ = false;  // the result is bool, so that the op is `any` or `all`

 private:
  void compute_in(at::ScalarType dtype, bool casts_first);

  int identity_;
};

class ArithmeticScan : public Scan {
 public:
  void take_outs(at::TensorList outs) override;

 protected:
  ArithmeticScan(const Arguments& arguments, int identity);

 private:
  void compute_in(at::ScalarType dtype);

  OptionalDtype given_dtype_;
  int identity_;
};

// The op of a running sum or product, whose kernel takes a `KernelCall`.
template <class KernelCall, int Identity>
class Cumulative : public ArithmeticScan {
 public:
  explicit Cumulative(const Arguments& arguments) : ArithmeticScan(arguments, Identity) {}

 protected:
  void launch(Plan& plan, Device& device) const override {
    device.run(KernelCall{element(), options()}, plan);
  }
};

}  // namespace dimwise
