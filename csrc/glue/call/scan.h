// What all scans share: `dim`, `reverse` and `exclusive`.
#pragma once

#include "glue/call/accumulation.h"

namespace dimwise {

// The arguments that most scans start with.
inline const std::string kScanArguments = "Tensor self, int dim, *, bool reverse=False";

class Scan : public Accumulation {
 public:
  void finish(const Tensor& carries, at::TensorList results) const override {
    take_in(Phase::Finish, results, carries);
  }

 protected:
  explicit Scan(const Arguments& arguments) : Scan(arguments, arguments.self()) {}
  Scan(const Arguments& arguments, const Tensor& self)
      : Accumulation(arguments, self),
        dim_(meta.maybe_wrap_dim(arguments.integer("dim"))),
        exclusive_(arguments.flag("exclusive")) {
    reverse_ = arguments.flag("reverse") != arguments.traits().runs_backwards;
    along.set(dim_);
    meta.can_overwrite_input = true;
  }

  ScanOptions options() const { return {exclusive_, meets_nan_to_skip()}; }

  int64_t dim_;
  bool exclusive_;
};

}  // namespace dimwise
