// ffill and bfill.
#include "ops/fill/op.h"

#include "glue/call/scan.h"
#include "glue/forms/library.h"

namespace dimwise::fill {
namespace {

class Fill final : public Scan {
 public:
  explicit Fill(const Arguments& arguments)
      : Scan(arguments), limit_(limit_of(arguments)), has_no_gaps_(is_integral(element_)) {
    meta.add_result_like_self(element_);
    if (has_no_gaps_) element_ = at::kDouble;  // for a state, which nothing reads
  }

  void run(at::TensorList results) const override {
    has_no_gaps_ ? void(results[0].copy_(self())) : Scan::run(results);
  }
  void finish(const Tensor& carries, at::TensorList results) const override {
    has_no_gaps_ ? run(results) : Scan::finish(carries, results);
  }

 private:
  void launch(Plan& plan, Device& device) const override {
    device.run(FillCall{element(), limit_}, plan);
  }

  double limit_;
  bool has_no_gaps_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  for (const bool backwards : {false, true}) {
    define_op(library,
              {.name = backwards ? "bfill" : "ffill",
               .arguments = "Tensor self, int dim, *, int? limit=None",
               .extent = Extent::Scan,
               .skips_nan = true,
               .runs_backwards = backwards},
              describe_as<Fill>());
  }
}

}  // namespace dimwise::fill
