// The derivative formulas of covariance and correlation. For n pairs (x, y), with z(x) = (x - mean
// x) / deviation(x), the derivatives with respect to one x are
//
//   covariance      (y - mean y) / (n - correction)
//   correlation r   (z(y) - r z(x)) / (n deviation(x))
//
// The second follows from r = sum z(x) z(y) / n, since the derivative of deviation(x) is z(x) / n.
#include "glue/autograd/tools.h"

namespace dimwise::covariance {
namespace {

ByArgument backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  // One of the two inputs. Its three statistics start at index `first` of the results.
  struct Side {
    const Tensor& values;
    size_t first;
  };
  const auto gradient = [&](const Side& x, const Side& y) {
    const Tensor own = with_rank(x.values, call.rank());
    Stack arguments{y.values.expand_symint(call.sizes()),
                    call.unrounded ? wide(own).expand_symint(call.sizes()) : own,
                    slices.spread(grads[0]), slices.spread(call.results[0])};
    for (const size_t first : {y.first, x.first}) {
      for (size_t k = first; k < first + 3; ++k)
        arguments.emplace_back(slices.spread(call.results[k]));
    }
    arguments.insert(arguments.end(), {slices.dims(), call.real("correction"), call["correlates"]});
    return adjoint("_covariance_adjoint", std::move(arguments));
  };
  const Side self{call.self_for_kernels, 1}, other{call.tensor("other"), 4};
  ByArgument gradients;
  if (call.wants("self")) gradients.set("self", gradient(self, other));
  if (call.wants("other")) gradients.set("other", gradient(other, self));
  return gradients;
}

ByArgument slope_backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  const auto gradient = [&](const Tensor& values, const Tensor& partner, bool of_regressor) {
    const Tensor own = with_rank(values, call.rank());
    return adjoint("_slope_adjoint", {partner.expand_symint(call.sizes()),
                                      call.unrounded ? wide(own).expand_symint(call.sizes()) : own,
                                      slices.spread(grads[0]), slices.dims(), of_regressor});
  };
  const Tensor &x = call.self_for_kernels, &other = call.tensor("other");
  ByArgument gradients;
  if (call.wants("self")) gradients.set("self", gradient(x, other, false));
  if (call.wants("other")) gradients.set("other", gradient(other, x, true));
  return gradients;
}

template <bool Correlates>
Results saving(const Arguments& call) {
  return invoke("_saving_covariance", {call["self"], call["other"], call["dim"], call["keepdim"],
                                       call["correction"], Correlates});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  differentiate(library, {"slope"},
                {slope_backward, forward_by_transposing<slope_backward>, {{"self"}, {"other"}}});
  save_to_differentiate(library, {"covariance"}, saving<false>);
  save_to_differentiate(library, {"correlation"}, saving<true>);
  save_to_differentiate(library, {"_correlation"}, [](const Arguments& call) {
    return Results{saving<true>(call)[1].clone()};
  });
  differentiate(library, {"_saving_covariance"},
                {.backward = backward,
                 .forward = forward_by_transposing<backward>,
                 .saves = {{"self"}, {"other"}},
                 .saves_results = {0, 1, 2, 3, 4, 5, 6},
                 .constant_results = {1, 2, 3, 4, 5, 6},
                 .rounded_results = 1});
}

}  // namespace dimwise::covariance
