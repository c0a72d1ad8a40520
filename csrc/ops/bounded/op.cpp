// Defines _window_bounds, which turns times, groups and the reach of a window into the `bounds`
// that the ops of rolling take: the first step of each window, and the step after its last.
#include <cmath>

#include "glue/autograd/autograd.h"
#include "glue/call/planner.h"
#include "glue/forms/library.h"
#include "ops/group/grouping.h"

namespace dimwise {
namespace {

template <class T>
void check_times(const char* op, const T* times, int64_t begin, int64_t end) {
  const auto check_is_finite = [&](int64_t k) {
    TORCH_CHECK_VALUE(std::isfinite(double(times[k])), op,
                      "(): times must be finite, and not NaN, but one is ", times[k]);
  };
  if (begin == end) return;
  int64_t k = begin + 1;
  while (k < end && times[k - 1] <= times[k]) ++k;
  check_is_finite(begin), check_is_finite(std::min(k, end - 1));
  TORCH_CHECK_VALUE(k == end, op, "(): times must never decrease, but ", times[k], " follows ",
                    times[k - 1]);
}

// With `counts_steps`, only the length and device of self are read.
class FindBounds final : public Call {
 public:
  explicit FindBounds(const Arguments& arguments)
      : Call("rolling", arguments.self()), call_(arguments), offsets_(arguments.tensor("offsets")) {
    const Tensor& times = meta.self();
    TORCH_CHECK(times.dim() == 1 && (!offsets_.defined() || offsets_.dim() == 1), meta.op,
                "(): times and offsets must have one dim");
    TORCH_CHECK_TYPE(times.scalar_type() == at::kLong || times.scalar_type() == at::kDouble,
                     meta.op, "(): times must be int64 or float64, but is ", times.scalar_type());
    meta.add_input("offsets", offsets_);
    if (offsets_.defined()) {
      group::check_is_index(meta.op, "offsets", offsets_);
      TORCH_SYM_CHECK(offsets_.sym_size(0).sym_gt(0), meta.op, "(): offsets must not be empty");
    }
    meta.results.push_back({{2, times.sym_size(0)}, at::kLong});
  }

  void run(at::TensorList results) const override {
    const int64_t length = meta.self().size(0);
    const at::Scalar before = call_["before"].toScalar(), after = call_["after"].toScalar();
    TORCH_CHECK_VALUE(before.toDouble() >= 0 && after.toDouble() >= -1, meta.op,
                      "(): before must be at least 0, and after at least -1");
    int64_t* const bounds = results[0].mutable_data_ptr<int64_t>();
    WindowBoundsCall call{};
    call.ends_at_own_step = call_.flag("ends_at_own_step");
    call.length = length, call.starts = bounds, call.ends = bounds + length;

    Tensor times, offsets;
    if (offsets_.defined()) {
      offsets = offsets_.to(at::kLong).resolve_neg().contiguous();
      group::check_offsets("groupby", offsets, length);
      call.offsets = offsets.const_data_ptr<int64_t>(), call.groups = offsets.numel() - 1;
    }
    if (!call_.flag("counts_steps")) {
      times = meta.self().resolve_neg().contiguous();
      call.times = operand_of(times, times.const_data_ptr());
      if (is_readable(times)) check_order(call);
    }
    if (call.times.dtype == DType::Double) {
      call.of_floats = {before.toDouble(), after.toDouble()};
    } else {
      call.of_integers = {before.toLong(), after.toLong()};
    }
    Device(results[0]).run(call, {});
  }

 private:
  void check_order(const WindowBoundsCall& call) const {
    const int64_t whole[] = {0, call.length}, *const offsets = call.offsets ? call.offsets : whole;
    for (int64_t g = 0; g < (call.offsets ? call.groups : 1); ++g) {
      const void* const times = call.times.data;
      call.times.dtype == DType::Double
          ? check_times(meta.op, static_cast<const double*>(times), offsets[g], offsets[g + 1])
          : check_times(meta.op, static_cast<const int64_t*>(times), offsets[g], offsets[g + 1]);
    }
  }

  const Arguments& call_;
  const Tensor& offsets_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<FindBounds>(library, {.name = "_window_bounds",
                                  .arguments = "Tensor self, Tensor? offsets, Scalar before, "
                                               "Scalar after, bool ends_at_own_step, "
                                               "bool counts_steps",
                                  .extent = Extent::Stencil,
                                  .unbatched = {"self", "offsets"}});
  differentiate(library, {"_window_bounds"}, {});
}

}  // namespace dimwise
