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

// Returns one of the two inputs in the shape and dtype that its gradient should have.
Tensor side_for_gradient(const Record& call, const Tensor& values) {
  const Tensor own = with_rank(values, call.rank());
  return call.unrounded ? wide(own).expand_symint(call.sizes()) : own;
}

ByArgument backward(const Record& call, const Results& grads) {
  const Slices slices(call);
  return gradients_of_pair(call, [&](const Tensor& own, const Tensor& partner, bool is_other) {
    Stack arguments{partner.expand_symint(call.sizes()), side_for_gradient(call, own),
                    slices.spread(grads[0]), slices.spread(call.results[0])};
    // Results 1 to 3 are the statistics of self, and 4 to 6 those of other. The partner's go first.
    for (const size_t first : {is_other ? 1 : 4, is_other ? 4 : 1}) {
      for (size_t k = first; k < first + 3; ++k)
        arguments.emplace_back(slices.spread(call.results[k]));
    }
    arguments.insert(arguments.end(), {slices.dims(), call.real("correction"), call["correlates"]});
    return adjoint("_covariance_adjoint", std::move(arguments));
  });
}

template <Statistic statistic>
ByArgument backward_of_present(const Record& call, const Results& grads) {
  const Slices slices(call);
  return gradients_of_pair(call, [&](const Tensor& own, const Tensor& partner, bool is_other) {
    return adjoint("_slope_adjoint", {partner.expand_symint(call.sizes()),
                                      side_for_gradient(call, own), slices.spread(grads[0]),
                                      slices.dims(), is_other && statistic == Statistic::Slope,
                                      int64_t(statistic), call.real("correction")});
  });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const auto of_present_pairs = [&](const char* op, auto backward) {
    differentiate(library, {op}, {backward, forward_by_transposing, {{"self"}, {"other"}}});
  };
  of_present_pairs("slope", backward_of_present<Statistic::Slope>);
  of_present_pairs("nancovariance", backward_of_present<Statistic::Cov>);
  of_present_pairs("nancorrelation", backward_of_present<Statistic::Corr>);
  save_to_differentiate(library, {"covariance"}, passing_to("_saving_covariance"));
  save_to_differentiate(library, {"correlation"},
                        passing_to("_saving_covariance", {{"correlates", true}}));
  save_to_differentiate(library, {"_correlation"}, [](const Arguments& call) {
    return Results{call.pass_to("_saving_covariance", {{"correlates", true}})[1].clone()};
  });
  differentiate(library, {"_saving_covariance"},
                {.backward = backward,
                 .forward = forward_by_transposing,
                 .saves = {{"self"}, {"other"}},
                 .saves_results = {0, 1, 2, 3, 4, 5, 6},
                 .constant_results = {1, 2, 3, 4, 5, 6},
                 .rounded_results = 1});
}

}  // namespace dimwise::covariance
