// Defines _window_bounds, which turns times, groups and the reach of a window into the `bounds`
// that the ops of rolling take: the first step of each window, and the step after its last. It also
// defines _intervals, which gives an ewm the time since the step before.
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
      : Call(arguments.position("before") < 0 ? "ewm" : "rolling", arguments.self()),
        call_(arguments),
        offsets_(arguments.tensor("offsets")) {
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
    meta.results.push_back(gives_bounds() ? ResultSpec{{2, times.sym_size(0)}, at::kLong}
                                          : ResultSpec{{times.sym_size(0)}, at::kDouble});
  }

  void run(at::TensorList results) const override {
    const int64_t length = meta.self().size(0);
    WindowBoundsCall call{};
    Tensor times, offsets;
    if (offsets_.defined()) {
      offsets = group::ready_offsets(offsets_, length);
      call.segments = {offsets.const_data_ptr<int64_t>(), offsets.numel() - 1, length};
    }
    call.segments.length = length;
    if (!call_.flag("counts_steps")) {
      times = meta.self().resolve_neg().contiguous();
      call.times = operand_of(times, times.const_data_ptr());
      if (is_readable(times)) check_order(call);
    }
    if (gives_bounds()) {
      set_reach(call);
      call.starts = results[0].mutable_data_ptr<int64_t>(), call.ends = call.starts + length;
    } else {
      call.intervals = results[0].mutable_data_ptr<double>();
    }
    Device(results[0]).run(call, {});
  }

 private:
  bool gives_bounds() const { return call_.position("before") >= 0; }

  void set_reach(WindowBoundsCall& call) const {
    const at::Scalar before = call_["before"].toScalar(), after = call_["after"].toScalar();
    TORCH_CHECK_VALUE(before.toDouble() >= 0 && after.toDouble() >= -1, meta.op,
                      "(): before must be at least 0, and after at least -1");
    call.ends_at_own_step = call_.flag("ends_at_own_step");
    if (call.times.dtype == DType::Double) {
      call.of_floats = {before.toDouble(), after.toDouble()};
    } else {
      call.of_integers = {before.toLong(), after.toLong()};
    }
  }

  void check_order(const WindowBoundsCall& call) const {
    const auto [given, groups, length] = call.segments;
    const int64_t whole[] = {0, length}, *const offsets = given ? given : whole;
    for (int64_t g = 0; g < (given ? groups : 1); ++g) {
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
  define_op<FindBounds>(library, {.name = "_intervals",
                                  .arguments = "Tensor self, Tensor? offsets",
                                  .extent = Extent::Stencil,
                                  .unbatched = {"self", "offsets"}});
  differentiate(library, {"_window_bounds", "_intervals"}, {.constant_results = {0}});
}

}  // namespace dimwise
