// The adjoint ops of minima and maxima, whole and running. Each takes the gradient of a result, and
// gives the gradient of the input. Their kernels are in ties.h.
#include "glue/autograd/adjoint.h"

#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "glue/autograd/sweep.h"

namespace dimwise {
namespace {

// As in torch, elements that tie for an extreme share its gradient equally. run() finds the extreme
// and its ties again unless they are given. expand() always finds them again.
class TiesAdjoint final : public InputAdjoint {
 public:
  using InputAdjoint::InputAdjoint;

  static Tensor expand(const Arguments& call) {
    const Tensor x = call.self().detach(), &mask = call.tensor("weights");
    Tensor gradient = at::zeros_symint(x.sym_sizes(), x.options().dtype(at::kDouble));
    for (const bool is_max : {false, true}) {
      const Tensor& grad = grad_of(call, is_max);
      if (!grad.defined()) continue;
      const Tensor absent = call.skips_nan() ? x.isnan() : mask.defined() ? ~mask : Tensor();
      const Tensor rivals =
          absent.defined() ? replaced(x, absent, is_max ? -HUGE_VAL : HUGE_VAL) : x;
      Tensor wins = rivals.eq((is_max ? amax : amin)(rivals, dims_of(call), true)) | rivals.isnan();
      if (absent.defined()) wins = wins & ~absent;
      const Tensor ties = dimwise::sum(wins, dims_of(call), true, at::kDouble).clamp_min(1);
      gradient = gradient + at::where(wins, wide(grad) / ties, 0);
    }
    return gradient;
  }

  void run(at::TensorList results) const override {
    const Tensor& mask = call.tensor("weights");
    MapParameters given;
    for (const bool is_max : {false, true}) {
      Results found{is_max ? call.tensor("high") : call.tensor("low"),
                    is_max ? call.tensor("high_ties") : call.tensor("low_ties")};
      if (grad_of(call, is_max).defined() && !found[0].defined()) {
        const TiesCall ties{element_for({self()}), is_max, call.skips_nan(), false, mask.defined()};
        found =
            reduce(self(), launching(ties), {at::kDouble, at::kDouble}, mask, {TiesCall::kTies});
      }
      given.append({found[0], {found[1], 1}, grad_of(call, is_max)});
    }
    MapPlan(self(), mask, given, results[0]).run<SharedByTiesCall>(call.skips_nan());
  }

 private:
  static const Tensor& grad_of(const Arguments& call, bool is_max) {
    return is_max ? call.tensor("of_max") : call.tensor("of_min");
  }
};

// Gives zeros, except for each slice's gradient at that slice's index. `self` is the gradient,
// expanded to the input's shape.
class ScatterToIndex final : public Adjoint {
 public:
  explicit ScatterToIndex(const Arguments& arguments) : Adjoint(arguments) {
    meta.add_result_like_self(self().scalar_type());
  }

  // Compares each element's position with the index. A scatter would not do for a part of a
  // distributed tensor, since the index may lie in another part.
  static Tensor expand(const Arguments& call) {
    const Tensor &grad = call.self(), &indices = call.tensor("indices");
    const Part* const part = Part::current();
    Tensor positions = at::zeros({}, indices.options());
    for (const int64_t d : dims_of(call)) {
      positions = positions * (part ? c10::SymInt(part->whole[d]) : grad.sym_size(d)) +
                  positions_along(d, grad.sym_size(d), grad.dim(), grad.options());
    }
    return at::where(positions.eq(indices), grad, 0);
  }

  void run(at::TensorList results) const override {
    const Tensor& result = results[0];
    const at::DimVector dims = dims_in(along, result.dim());
    Tensor grad = self();
    for (const int64_t d : dims) grad = grad.narrow(d, 0, 1);
    Tensor rest = call.tensor("indices").expand(grad.sizes());
    const Part* const part = Part::current();
    if (!dims.empty() && dims.back() - dims[0] + 1 == std::ssize(dims) &&
        !part) {  // The dims are adjacent, so they flatten into one.
      const auto flat = [&](const Tensor& x) { return x.flatten(dims[0], dims.back()); };
      return void(flat(result.zero_()).scatter_(dims[0], flat(rest), flat(grad)));
    }

    Tensor offsets = at::zeros({}, rest.options());
    for (int64_t d = result.dim() - 1; d >= 0; --d) {
      const int64_t size = result.size(d), whole = part ? part->whole[d] : size;
      Tensor own = along[d] ? rest % whole : positions_along(d, size, result.dim(), rest.options());
      if (along[d]) rest = rest.div(whole, "floor");
      // An index that lies in another part is clamped into this one, and writes a 0 there.
      if (part) {
        const Tensor here = own - part->origin[d];
        own = here.clamp(0, size - 1);
        grad = at::where(own.eq(here), grad, 0);
      }
      offsets = offsets.add(own, result.stride(d));
    }
    result.zero_().view(-1).scatter_(0, offsets.reshape(-1), grad.reshape(-1));
  }
};

// The gradient of cummax or cummin. `self` is the gradient of the running extreme.
class CumextremeAdjoint final : public LineAdjoint {
 public:
  using LineAdjoint::LineAdjoint;

  static Tensor expand(const Arguments& call) {
    const Line line(call, call.self().dim());
    const Tensor leads = call.tensor("indices").eq(line.positions(call.self()));
    return line.adjoint(leads.logical_not(), call.self(), leads);
  }

  void run(at::TensorList results) const override {
    const Line back = Line(call, self().dim()).opposite();
    const CumextremeGradientCall runs{element_for({self()}), back.reverse};
    scan_lines(call, back, {launching(runs), {self(), call.tensor("indices")}}, results);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<TiesAdjoint>(
      library, "_ties_adjoint",
      "Tensor self, Tensor? of_min, Tensor? of_max, int[1] dim, Tensor? weights, bool skip_nan, "
      "Tensor? low=None, Tensor? low_ties=None, Tensor? high=None, Tensor? high_ties=None");
  define_adjoint<ScatterToIndex>(library, "_placed", "Tensor self, Tensor indices, int[1] dim");
  define_adjoint<CumextremeAdjoint>(library, "_cumextreme_adjoint",
                                    "Tensor self, Tensor indices, int dim, bool reverse");
}

}  // namespace dimwise
