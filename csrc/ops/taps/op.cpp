// Defines _correlate, which weighs the steps of each window by their position:
//
//   result[t] = sum_k taps[k] x[t - before + k]
//
// Steps beyond the line are 0, and the result is float64. The kernel is that of a weighted sum, on
// a view of the windows. This op exists because the gradient of that view would take a copy of each
// window, whereas its own is another correlation.
#include <ATen/ops/constant_pad_nd.h>

#include <numeric>

#include "glue/autograd/tools.h"
#include "glue/forms/library.h"

namespace dimwise::taps {
namespace {

// Adds a last dim, which has the steps of each window.
Tensor windows_of(const Arguments& call) {
  const Tensor& x = call.self();
  const int64_t dim = maybe_wrap_dim(call.name(), call.integer("dim"), x.dim());
  const int64_t size = call.tensor("taps").sym_size(0).guard_int(__FILE__, __LINE__);
  // A spare step gives even an empty line a window, which is then dropped.
  std::vector<int64_t> padding(2 * (x.dim() - dim), 0);
  padding.end()[-2] = call.integer("before"), padding.back() = size - call.integer("before");
  return at::constant_pad_nd(x, padding)
      .unfold(dim, size, 1)
      .narrow_symint(dim, 0, x.sym_size(dim));
}

Results by_weighted_sum(const Arguments& call) {
  const Tensor windows = windows_of(call);
  return {
      dimwise::sum(windows, -1, false, at::kDouble, with_rank(call.tensor("taps"), windows.dim()))};
}

class Correlate final : public CallAlongDim {
 public:
  explicit Correlate(const Arguments& arguments)
      : CallAlongDim(arguments, arguments.self()), call_(arguments) {
    const Tensor& taps = arguments.tensor("taps");
    meta.add_input("taps", taps);
    TORCH_CHECK(meta.self().dim() > 0 && taps.dim() == 1, meta.op,
                "(): self must have a dim, and taps only one");
    TORCH_CHECK(!meta.self().is_complex() && !taps.is_complex(), meta.op,
                "(): takes no complex tensor");
    meta.add_result_like_self(at::kDouble);
  }

  void run(at::TensorList results) const override { results[0].copy_(by_weighted_sum(call_)[0]); }

 private:
  const Arguments& call_;
};

ByArgument backward(const Record& call, const Results& grads) {
  ByArgument found;
  const Tensor& taps = call.tensor("taps");
  if (call.wants("self")) {
    const int64_t before =
        taps.sym_size(0).guard_int(__FILE__, __LINE__) - 1 - call.integer("before");
    found.set("self", invoke("_correlate", {grads[0], taps.flip(0), call["dim"], before})[0]);
  }
  if (call.wants("taps")) {
    at::DimVector dims(call.rank());
    std::iota(dims.begin(), dims.end(), 0);
    found.set("taps",
              dimwise::sum(windows_of(call), dims, false, at::kDouble, grads[0].unsqueeze(-1)));
  }
  return found;
}

Results forward(const Record& call, const ByArgument& tangents) {
  Tensor sum;
  for (const char* name : {"self", "taps"}) {
    if (tangents[name].defined())
      sum = plus(sum, call.pass_to("_correlate", {{std::string_view(name), tangents[name]}})[0]);
  }
  return {sum};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<Correlate>(library, {.name = "_correlate",
                                 .arguments = "Tensor self, Tensor taps, int dim, int before",
                                 .extent = Extent::Stencil,
                                 .unbatched = {"taps"},
                                 .decomposition = by_weighted_sum});
  differentiate(library, {"_correlate"}, {backward, forward, {{"self", "taps"}, {"taps"}}});
}

}  // namespace dimwise::taps
