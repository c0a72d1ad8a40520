// The gradient of the trapezoid rule's values or coordinates, summed to their shape.
//
// An interval's area is its width times its mean height. So the gradient of that area goes to the
// values at both ends times half the width, and to the two coordinates times minus and plus the
// height.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include "glue/autograd/sweep.h"
#include "ops/trapezoid/interval_scan.h"

namespace dimwise::trapezoid {
namespace {

// self is the gradient of the result. All tensor arguments have y's rank. An interval's "share" is
// the gradient of its area times its half width, or times its height if `of_x`.
class IntegralAdjoint final : public Call {
 public:
  explicit IntegralAdjoint(const Arguments& arguments)
      : Call(arguments.name(), arguments.self()), call_(arguments) {
    const Tensor &x = arguments.tensor("x"), &y = arguments.tensor("y");
    meta.add_input("y", y);
    meta.add_input("x", x);
    TORCH_CHECK(x.defined() || !arguments.flag("of_x"), meta.op, "(): of_x needs x");
    TORCH_CHECK(y.dim() > 0 &&
                    std::ranges::all_of(
                        meta.inputs, [&](const Tensor* input) { return input->dim() == y.dim(); }),
                meta.op, "(): its tensors must have the same number of dims, and at least one");
    along.set(meta.maybe_wrap_dim(arguments.integer("dim")));
    const Tensor& own = wanted(arguments);
    meta.results.push_back({at::SymDimVector(own.sym_sizes()), floating_dtype(own.scalar_type())});
  }

  static Tensor expand(const Arguments& call) {
    const Samples samples = samples_of(call);
    const int64_t dim = samples.dim;
    Tensor of_areas = wide(call.self());
    if (call.flag("cumulative")) of_areas = dimwise::cumsum(of_areas, dim, {}, true);
    at::SymDimVector sizes(of_areas.sym_sizes());
    sizes[dim] = samples.ends(samples.y).sym_size(dim);
    const Tensor shares =
        times_or_zero(of_areas.expand_symint(sizes), factor(call, samples, all_of));

    at::DimVector padding(2 * (shares.dim() - dim), 0);
    padding.end()[-1] = padding.end()[-2] = 1;
    const Tensor padded = at::constant_pad_nd(shares, padding);
    const Tensor points = joined(call, samples.starts(padded), samples.ends(padded));
    return at::sum_to(points.narrow_symint(dim, 0, samples.y.sym_size(dim)),
                      wanted(call).sym_sizes());
  }

  void run(at::TensorList results) const override {
    const Samples samples = samples_of(call_);
    const int64_t dim = samples.dim, length = samples.y.size(dim);
    if (length < 2 || meta.self().numel() == 0) return void(results[0].zero_());
    at::DimVector sizes(meta.self().sizes());
    sizes[dim] = length - 1;
    const Tensor grad = meta.self().expand(sizes);
    sizes[dim] = length;
    const bool is_cumulative = call_.flag("cumulative"), of_x = call_.flag("of_x");
    const bool is_summed = results[0].sizes() != at::IntArrayRef(sizes);
    const bool is_complex = std::ranges::any_of(meta.inputs, &Tensor::is_complex);
    const at::ScalarType widest = is_complex ? at::kComplexDouble : at::kDouble;
    if (!is_cumulative && !of_x && !is_summed && !has_inexact_widths(samples, is_complex))
      return spread_over_values(samples, results[0]);
    if (grad.is_cpu() && !samples.x.defined() && std::isnormal(samples.dx / 2) && !is_summed &&
        !is_complex)
      return scan_evenly(samples, grad, results[0]);
    if (grad.is_cpu()) return run_in_pieces(samples, grad, widest, results[0]);

    if (!is_cumulative) return join_shares(samples, samples.y.expand(sizes), grad, results[0]);
    const Scanned what = of_x ? Scanned::GradientOfX : Scanned::GradientOfY;
    if (!is_summed) return scan_intervals(what, samples, grad, results[0]);
    const Tensor shares = grad.new_empty(samples.ends(results[0]).sizes(), widest);
    sum_interval_shares(what, samples, grad, shares);
    join_shares(samples, results[0], shares, results[0]);
  }

 private:
  // Runs a PointSharesCall over the elements of `values`. For a running integral, `areas` holds the
  // shares, and the values give only their shape.
  void join_shares(const Samples& samples, const Tensor& values, const Tensor& areas,
                   const Tensor& result) const {
    const bool has_shares = call_.flag("cumulative");
    Planner planner(values, samples.dim);
    planner.read(PointSharesCall::kAreas, areas);
    if (!has_shares) planner.read(PointSharesCall::kCoordinates, samples.x);
    planner.number_elements(kPositions, values.sizes());
    planner.write(result);
    const PointSharesCall kernel{element_for({values, areas, samples.x}), call_.flag("of_x"),
                                 has_shares, samples.dx};
    Device(result).run(kernel, planner.finish());
  }

  // The first point ends no interval, so the scan leaves it out.
  static void scan_evenly(const Samples& samples, const Tensor& grad, const Tensor& result) {
    const FusedAdjoint scan{.values = grad, .gradient = samples.ends(result)};
    scan.run(Line(samples.dim, true),
             launching(EvenIntegralGradientCall{element_for({grad, result}), samples.dx / 2}));
    const Tensor total = dimwise::sum(grad, {samples.dim}, true, at::kDouble);
    result.narrow(samples.dim, 0, 1).copy_(total.mul_(samples.dx / 2));
  }

  // `grad` has an element for each interval.
  void run_in_pieces(const Samples& samples, const Tensor& grad, at::ScalarType widest,
                     const Tensor& result) const {
    const int64_t dim = samples.dim, length = samples.y.size(dim);
    at::DimVector sizes(grad.sizes());
    sizes[dim] = length;
    const GradientInPieces gradient(result, samples.y.expand(sizes), widest);
    Pieces::for_formula(grad, grad.numel(), dim).for_runs([&](c10::ArrayRef<Piece> run) {
      Carry back(call_, Line(dim, true), length - 1);
      Tensor next;  // the share of the interval after the piece
      for (size_t i = run.size(); i-- > 0;) {
        Piece piece = run[i];
        const Tensor of_areas = grad.new_empty(piece.sizes, widest);
        if (call_.flag("cumulative")) {
          const PieceScan sums{launching(CumsumCall{to_dtype(widest), {}}), {piece.of(grad)}};
          const Carry into = back;
          if (run.size() > 1) back.move_past(sums);
          into.scan(sums, of_areas, &back);
        } else {
          of_areas.copy_(piece.of(grad));
        }
        const Tensor shares = joint_weights(of_areas, factor(call_, samples, piece));
        if (!next.defined()) next = shares.narrow(dim, 0, 1).clone().zero_();
        ++piece.origin[dim];  // The piece now covers the points at the ends of its intervals.
        gradient.add(piece, joined(call_, shares, at::cat({samples.ends(shares), next}, dim)));
        next = shares.narrow(dim, 0, 1).clone();
      }
      Piece start = run[0];
      start.sizes[dim] = 1;
      gradient.add(start, call_.flag("of_x") ? -next : next);
    });
    gradient.finish();
  }

  // In a whole integral, every interval's area has the same gradient. So a value's gradient is that
  // times the half widths on its two sides.
  void spread_over_values(const Samples& samples, const Tensor& result) const {
    const auto write = [&](const Tensor& grad, const Tensor& to) {
      Planner planner(grad.expand(to.sizes()), samples.dim);
      planner.read(Widths::kCoordinates, samples.x);
      planner.write(to);
      Device(to).run(TrapezoidAdjointCall{{element_for({grad, to}), samples.dx / 2}},
                     planner.finish());
    };
    // The CPU's stencils are slow on short lines. So there the widths are computed for one line,
    // and a map multiplies them by each line's gradient.
    constexpr int64_t kShortLine = 32;
    const int64_t length = result.size(samples.dim);
    if (!result.is_cpu() || length > kShortLine ||
        (samples.x.defined() && samples.x.numel() > length))
      return write(meta.self(), result);
    const bool is_complex = samples.x.defined() && samples.x.is_complex();
    const Tensor line =
        lying_along(result.new_empty(length, is_complex ? at::kComplexDouble : at::kDouble),
                    samples.dim, result.dim());
    write(line.new_ones({}), line);
    MapPlan(meta.self().expand(result.sizes()), {}, {line}, result).run<MapCall>(MapCall::Multiple);
  }
  // The complex kernel would round 64-bit integers before it subtracts them.
  static bool has_inexact_widths(const Samples& samples, bool is_complex) {
    return is_complex && samples.x.defined() && is_integral(samples.x.scalar_type()) &&
           samples.x.element_size() == 8;
  }

  static const Tensor& wanted(const Arguments& call) {
    return call.flag("of_x") ? call.tensor("x") : call.tensor("y");
  }
  static Samples samples_of(const Arguments& call) {
    return {call.tensor("y"), call.tensor("x"), call.real("dx"), Line(call, call.self().dim()).dim};
  }
  static Tensor factor(const Arguments& call, const Samples& samples, PartOf part_of) {
    return (call.flag("of_x") ? samples.heights(part_of) : samples.half_widths(part_of)).conj();
  }
  // Returns a point's gradient, from the shares of the intervals on its two sides.
  static Tensor joined(const Arguments& call, const Tensor& before, const Tensor& after) {
    return call.flag("of_x") ? before - after : before + after;
  }

  const Arguments& call_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_adjoint<IntegralAdjoint>(
      library, "_trapezoid_adjoint",
      "Tensor self, Tensor y, Tensor? x, float dx, int dim, bool cumulative, bool of_x");
}

}  // namespace dimwise::trapezoid
