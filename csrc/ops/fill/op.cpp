// Defines ffill and bfill, and the private op that also saves checkpoints: checks their arguments,
// describes their results, and launches a FillCall.
#include "ops/fill/op.h"

#include "glue/call/scan.h"
#include "glue/forms/library.h"

namespace dimwise::fill {
namespace {

class Fill : public Scan {
 public:
  explicit Fill(const Arguments& arguments)
      : Scan(arguments), limit_(limit_of(arguments)), has_no_gaps_(is_integral(element_)) {
    meta.add_result_like_self(element_);
    // Integers have no NaN and are only copied, but the state ops still need a kernel's dtype.
    if (has_no_gaps_) element_ = at::kDouble;
  }

  void run(at::TensorList results) const override {
    has_no_gaps_ ? void(results[0].copy_(self())) : Scan::run(results);
  }
  void finish(const Tensor& carries, at::TensorList results) const override {
    has_no_gaps_ ? run(results) : Scan::finish(carries, results);
  }

 protected:
  void launch(Plan& plan, Device& device) const override {
    device.run(FillCall{element(), limit_}, plan);
  }

 private:
  double limit_;
  bool has_no_gaps_;
};

// The decomposition of _saving_fill. A checkpoint is the number of NaNs since the last value.
Results fill_and_checkpoints(const Arguments& call) {
  const Line line(call, call.self().dim());
  const Tensor is_gap = wide(call.self().isnan());
  return as_described(
      call, {invoke(line.reverse ? "bfill" : "ffill", {call.self(), line.dim, call["limit"]})[0],
             as_checkpoints(line, line.delayed(line.recur(is_gap, is_gap)))});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  for (const bool backwards : {false, true}) {
    define_op<Fill>(library, {.name = backwards ? "bfill" : "ffill",
                              .arguments = "Tensor self, int dim, *, int? limit=None",
                              .extent = Extent::Scan,
                              .skips_nan = true,
                              .runs_backwards = backwards});
  }
  define_op<Checkpointed<Fill>>(library,
                                {.name = "_saving_fill",
                                 .arguments = "Tensor self, int dim, int? limit, bool reverse",
                                 .extent = Extent::Adjoint,
                                 .results = {"result", "checkpoints"},
                                 .skips_nan = true,
                                 .decomposition = fill_and_checkpoints});
}

}  // namespace dimwise::fill
