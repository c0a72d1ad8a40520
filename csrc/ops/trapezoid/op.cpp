// Defines trapezoid and cumulative_trapezoid. They take values, and either coordinates or a step,
// and give the integral along a dim or its running values. On the CPU, a whole integral with uneven
// steps is computed as the last step of the running one.
#include "glue/autograd/sweep.h"
#include "glue/forms/library.h"
#include "ops/trapezoid/interval_scan.h"

namespace dimwise::trapezoid {
namespace {

// Returns y, expanded along any dim where coordinates of several dims are larger.
Tensor values_of(const Arguments& call) {
  const Tensor &y = call.self(), &x = call.tensor("x");
  return x.defined() && x.dim() > 1 && x.dim() <= y.dim() ? expand_with(y, x) : y;
}

class Integral final : private ExpandedInput, public CallAlongDim {
 public:
  Integral(const Arguments& arguments, bool is_cumulative)
      : ExpandedInput{values_of(arguments)},
        CallAlongDim(arguments, expanded),
        arguments_(arguments),
        x_(arguments.tensor("x")),
        is_cumulative_(is_cumulative) {
    const Tensor& y = meta.self();
    TORCH_CHECK_INDEX(y.dim() > 0, meta.op, "(): y must have a dim to integrate along");
    aten_overload = x_.defined() ? "x" : "dx";
    check_operand("y", y);
    const c10::IValue& dx = arguments["dx"];
    TORCH_CHECK(!dx.isComplexDouble(), meta.op, "(): dx must be a real number");
    TORCH_CHECK_TYPE(!x_.defined() || dx.isNone(), meta.op, "(): give either x or dx, not both");
    at::ScalarType dtype = y.scalar_type();
    if (x_.defined()) {
      check_coordinates(arguments.self());
      dtype = promoted(dtype, x_.scalar_type());
    }

    at::SymDimVector sizes(y.sym_sizes());
    sizes[dim_] = (sizes[dim_] - 1).max(0);
    if (!is_cumulative) sizes.erase(sizes.begin() + dim_);
    // As in torch, the integral of no values keeps their dtype.
    const bool keeps_dtype = !is_cumulative && TORCH_GUARD_OR_FALSE(y.sym_size(dim_).sym_eq(0));
    meta.results.push_back({sizes, keeps_dtype ? y.scalar_type() : floating_dtype(dtype)});
  }

  void run(at::TensorList results) const override {
    const Tensor& y = meta.self();
    const Tensor result = is_cumulative_ ? results[0] : results[0].unsqueeze(dim_);
    if (y.size(dim_) < 2) return void(result.zero_());
    const Samples samples{y, aligned_coordinates(x_, dim_, y.dim()), arguments_.real("dx"), dim_};
    if (is_cumulative_ && !y.is_cpu())
      return scan_intervals(Scanned::Areas, samples, samples.ends(y), result);
    if (!is_cumulative_ && !y.is_cpu() && can_sum_by_position())
      return sum_by_position(samples, result);
    const bool is_a_sum = !is_cumulative_ && !x_.defined() && !y.is_complex() && y.size(dim_) > 2;
    is_a_sum ? sum(samples, result) : scan(samples, result);
  }

  Tensor aligned(std::string_view argument, const Tensor& tensor) const override {
    return argument == "x" ? aligned_coordinates(tensor, dim_, meta.self().dim()) : tensor;
  }

 private:
  void sum(const Samples& samples, const Tensor& result) const {
    const Tensor& y = samples.y;
    const int64_t inner = y.size(dim_) - 2;
    Pieces::for_formula(result, result.numel()).for_runs([&](c10::ArrayRef<Piece> run) {
      Piece lines = run[0];
      lines.sizes[dim_] = y.size(dim_);
      const Tensor values = lines.of(y);
      const Tensor ends = (wide(values.narrow(dim_, 0, 1)) + wide(values.narrow(dim_, -1, 1))) / 2;
      Planner planner(values.narrow(dim_, 1, inner), dim_);
      planner.read(EvenTrapezoidCall::kEnds, ends);
      planner.write(lines.of(result));
      Device(y).run(EvenTrapezoidCall{element_for({y, result}), samples.dx}, planner.finish());
    });
  }

  // Whether the positions that a TrapezoidSumCall needs fit an int64.
  bool can_sum_by_position() const {
    if (!x_.defined()) return true;
    const int64_t length = meta.self().size(dim_);
    return x_.numel() == length || double(x_.storage().nbytes()) * double(length) < 0x1p62;
  }

  void sum_by_position(const Samples& samples, const Tensor& result) const {
    Planner planner(samples.y, dim_);
    planner.number_elements(kPositions, samples.y.sizes());
    planner.read(Widths::kCoordinates, samples.x);
    planner.write(result);
    const TrapezoidSumCall call{{element_for({samples.y, result}), samples.dx / 2}};
    Device(result).run(call, planner.finish());
  }

  void scan(const Samples& samples, const Tensor& result) const {
    const Tensor &y = samples.y, ends = samples.ends(y), first = y.narrow(dim_, 0, 1);
    const int64_t steps = ends.size(dim_);

    // A whole integral keeps a state for each line. For lines shorter than this, those states are
    // too large beside the input, so the call goes in pieces.
    constexpr int64_t kLongLine = 1024;
    const int64_t temporaries = std::max(x_.defined() ? x_.numel() : 0,
                                         is_cumulative_ || steps >= kLongLine ? 0 : y.numel());
    const Pieces pieces = Pieces::for_formula(ends, temporaries, dim_);
    const TrapezoidCall call{element_for({y, result}), x_.defined() || result.is_complex(),
                             samples.dx / 2};
    const auto scan_of = [&](const Piece& piece) {
      PieceScan areas{launching(call), {piece.of(ends)}, piece.of(first), pieces.is_one()};
      if (call.has_widths) areas.inputs.push_back(samples.half_widths(piece));
      return areas;
    };

    pieces.for_runs([&](c10::ArrayRef<Piece> run) {
      Carry carry(arguments_, Line(dim_, false), steps);
      for (const Piece& piece : run.slice(0, run.size() - 1)) {
        const PieceScan areas = scan_of(piece);
        if (is_cumulative_) carry.scan(areas, piece.of(result));
        carry.move_past(areas);
      }
      Piece last = run.back();
      if (!is_cumulative_ && last.sizes[dim_] > 1) {
        --last.sizes[dim_];
        carry.move_past(scan_of(last));
        last.origin[dim_] = steps - 1, last.sizes[dim_] = 1;
      }
      carry.scan(scan_of(last), last.of(result));
    });
  }

  void check_operand(const char* argument, const Tensor& tensor) const {
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.scalar_type() != at::kBool, meta.op, "(): ", argument,
                                " cannot be bool. Cast it to a number");
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided, meta.op,
                                "(): there is no sparse form of it; use .to_dense()");
  }

  void check_coordinates(const Tensor& y) {
    check_operand("x", x_);
    if (x_.dim() == 1) {
      meta.add_input("x", x_);
    } else {
      meta.add_broadcast_input("x", x_, meta.self().sym_sizes(), "y's shape");
    }
    const c10::SymInt count = aligned_coordinates(x_, dim_, y.dim()).sym_size(dim_);
    TORCH_SYM_CHECK(count.sym_eq(y.sym_size(dim_)), meta.op, "(): x has ", count,
                    " coordinates for dim ", dim_, ", where y has ", y.sym_size(dim_),
                    " values; it needs one for each");
  }

  const Arguments& arguments_;
  const Tensor& x_;
  bool is_cumulative_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  for (const bool is_cumulative : {false, true}) {
    define_op<Integral>(library,
                        {.name = is_cumulative ? "cumulative_trapezoid" : "trapezoid",
                         .arguments = "Tensor y, Tensor? x=None, *, Scalar? dx=None, int dim=-1",
                         .extent = Extent::Stencil,
                         .drops_dim = !is_cumulative,
                         .defaults = {{"dx", 1}},
                         .subject = "y",
                         .broadcasts = {"x"}},
                        is_cumulative);
  }
}

}  // namespace dimwise::trapezoid
