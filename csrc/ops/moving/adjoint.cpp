// Defines _moving_adjoint, which takes the gradient of a moving statistic's results and gives that
// of one operand. It first offers the call to a kernel that does all terms in one pass. What that
// leaves takes the passes of stats/spec.h, a piece at a time, to bound their float64 temporaries.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty_like.h>

#include "glue/autograd/sweep.h"
#include "ops/moving/bounds.h"
#include "ops/moving/op.h"

namespace dimwise::moving {
namespace {

using Terms = c10::SmallVector<Term, 4>;

// The terms that correct the rounding of a centre matter only where a deviation can be as small as
// that rounding: in float64, and in an ewm, whose deviation decays for as long as values repeat.
Terms terms_of(const Settings& settings) {
  const bool corrects = settings.spec.dtype == DType::Double || settings.kind == kEwm;
  Terms terms;
  std::ranges::copy_if(settings.row.terms, std::back_inserter(terms),
                       [&](const Term& term) { return corrects || !term.corrects_rounding; });
  return terms;
}

Piece with_steps(Piece piece, int64_t dim, int64_t begin, int64_t end) {
  piece.origin[dim] = begin, piece.sizes[dim] = end - begin;
  return piece;
}

// A float64 buffer that the pieces share. It is allocated when it is first used.
class Buffer {
 public:
  Tensor like(const Tensor& piece) {
    if (!room_.defined() || !std::ranges::equal(piece.sizes(), room_.sizes(), std::less_equal<>()))
      room_ = at::empty_like(piece, at::kDouble);
    return room_.as_strided(piece.sizes(), room_.strides());
  }

 private:
  Tensor room_;
};

// What windows and scans share: the operands, the terms, and the summing of a piece's terms.
class Gradient {
 public:
  Gradient(const Arguments& call, const Settings& settings, int64_t dim, const Tensor& result)
      : settings_(settings),
        dim_(dim),
        grad_(with_rank(call.self(), 1)),
        x_(call.tensor("own").expand_as(grad_)),
        y_(call.tensor("other").defined() ? call.tensor("other").expand_as(grad_) : Tensor()),
        result_(with_rank(result, 1)),
        sums_(result_, grad_, at::kDouble) {
    settings_.spec.dtype = element_for({grad_, x_, y_});
    terms_ = terms_of(settings_);
  }

 protected:
  StatisticSpec pass(Pass pass, Term term = {}) const {
    StatisticSpec spec = settings_.spec;
    spec.pass = pass, spec.term = term;
    return spec;
  }

  // The x that a term reads. For pairs it is NaN where either value is.
  Tensor values(const Piece& piece, bool of_other = false) const {
    if (!y_.defined()) return piece.of(x_);
    const Tensor own = piece.of(of_other ? y_ : x_);
    // Beside a NaN, torch would round integers to float32.
    return replaced(own.is_floating_point() ? own : wide(own), piece.of(of_other ? x_ : y_).isnan(),
                    NAN);
  }

  // Runs a kernel that does all terms in one pass, which treats the part as whole lines.
  Coverage in_one_pass(auto kernel, PartOf part_of, const Tensor& to) const {
    Coverage coverage = Coverage::None;
    kernel.coverage = &coverage;
    const Tensor x = part_of(x_);
    Planner planner(x, dim_);
    planner.read(StatisticSpec::kOther, part_of(y_));
    planner.read(StatisticSpec::kStepInput, part_of(grad_));
    planner.write(to);
    Device(x).run(kernel, planner.finish());
    return coverage;
  }

  bool picks_one_element() const { return settings_.row.gradient == GradientForm::OneElement; }
  bool is_direct() const { return terms_.size() == 1 && !sums_.is_summed(); }

  // Calls write(k, to) for each term, and makes their sum the piece's gradient.
  void add_terms(const Piece& piece, c10::function_ref<void(size_t, const Tensor&)> write) {
    if (is_direct()) return write(0, piece.of(result_));
    const Tensor total = total_.like(piece.of(x_));
    write(0, total);
    for (size_t k = 1; k < terms_.size(); ++k) {
      const Tensor term = term_.like(total);
      write(k, term);
      total.add_(term);
    }
    sums_.add(piece, total);
  }

  // Gives a piece's gradient in two passes for each term. `forwards` runs the windows of `results`
  // over the elements of `covered`, and `backwards` the transposed windows over those results.
  void slide_terms(const Piece& piece, const Piece& results, const Piece& covered,
                   const auto& forwards, const auto& backwards) {
    const Tensor slopes = slopes_.like(results.of(x_)), centres = centres_.like(slopes);
    add_terms(piece, [&](size_t k, const Tensor& to) {
      slide(pass(Pass::Slopes, terms_[k]), forwards, dim_, {covered.of(x_), covered.of(y_)},
            results.of(grad_), {slopes, centres});
      StatisticSpec summing = pass(Pass::Gradient, terms_[k]);
      if (!is_direct()) summing.dtype = DType::Double;
      slide(summing, backwards, dim_, {slopes, centres}, values(piece, terms_[k].reads_other), to);
    });
  }

  Settings settings_;
  int64_t dim_;
  Tensor grad_, x_, y_, result_;
  GradientInPieces sums_;
  Terms terms_;
  Buffer slopes_, centres_, total_, term_;
};

// The elements of a piece lie in the windows of some results beyond it, and those windows cover
// further elements. So each piece is widened twice. The second pass runs the mirrored window.
//
// The kernel of one pass needs pieces only where the gradient of a broadcast operand is summed.
class WindowGradient : private Gradient {
 public:
  using Gradient::Gradient;

  void run() {
    const Coverage done =
        sums_.is_summed() ? Coverage::None : differentiate(all_of, result_.view(grad_.sizes()));
    if (done == Coverage::All) return;
    constexpr int64_t kWindowsInAPiece = 8;  // This keeps the overlap of pieces small.
    const int64_t length = grad_.size(dim_), window = settings_.window(length).size();
    Pieces::wide(x_, dim_, 2 * kWindowsInAPiece * window).for_runs([&](c10::ArrayRef<Piece> run) {
      const int64_t steps = std::max(run[0].sizes[dim_], kWindowsInAPiece * window);
      if (done == Coverage::Interior) {
        take(with_steps(run[0], dim_, 0, window - 1));
        if (settings_.halo.after > 0) take(with_steps(run[0], dim_, length - window + 1, length));
        return;
      }
      for (int64_t first = 0; first < length; first += steps)
        take(with_steps(run[0], dim_, first, std::min(first + steps, length)));
    });
    sums_.finish();
  }

 private:
  Piece widened(const Piece& piece, int64_t before, int64_t after) const {
    const int64_t begin = piece.origin[dim_], end = begin + piece.sizes[dim_];
    return with_steps(piece, dim_, begin - std::min(before, begin),
                      end + std::min(after, grad_.size(dim_) - end));
  }

  Coverage differentiate(PartOf part_of, const Tensor& to) const {
    StatisticSpec spec = settings_.spec;
    if (to.scalar_type() == at::kDouble) spec.dtype = DType::Double;
    return in_one_pass(RollingGradientCall{spec, settings_.window(to.size(dim_)), {}}, part_of, to);
  }

  void take(const Piece& piece) {
    const Piece results = widened(piece, settings_.halo.after, settings_.halo.before);
    const Piece covered = widened(results, settings_.halo.before, settings_.halo.after);
    if (offers_pieces_) {
      const Tensor terms = total_.like(covered.of(x_));
      const int64_t skipped = piece.origin[dim_] - covered.origin[dim_];
      if (differentiate(covered, terms) == Coverage::All)
        return sums_.add(piece, terms.narrow(dim_, skipped, piece.sizes[dim_]));
      offers_pieces_ = false;
    }
    const WindowBounds forwards =
        settings_.window(covered.sizes[dim_], results.origin[dim_] - covered.origin[dim_]);
    if (picks_one_element()) return scatter(piece, covered, forwards, results.of(grad_));

    Settings mirrored = settings_;
    std::swap(mirrored.halo.before, mirrored.halo.after);
    const WindowBounds backwards =
        mirrored.window(results.sizes[dim_], piece.origin[dim_] - results.origin[dim_]);
    slide_terms(piece, results, covered, forwards, backwards);
  }

  // Adds each result's gradient to the element that it picked. Those that picked one outside the
  // piece go to a spare step on either side, which is dropped.
  void scatter(const Piece& piece, const Piece& covered, const WindowBounds& window, Tensor grad) {
    Tensor indices = slopes_.like(grad).view(at::kLong);
    slide(pass(Pass::Indices), window, dim_, {covered.of(x_), {}}, {}, indices);
    grad = centres_.like(grad).copy_(grad);
    const int64_t steps = piece.sizes[dim_];
    indices.sub_(piece.origin[dim_] - covered.origin[dim_] - 1).clamp_(0, steps + 1);
    const Tensor sums = grad.new_zeros(with_steps(piece, dim_, 0, steps + 2).sizes);
    sums_.add(piece, sums.scatter_add_(dim_, indices, grad).narrow(dim_, 1, steps));
  }

  bool offers_pieces_ = sums_.is_summed();  // It stops once the kernel has declined one.
};

// The gradient of windows with bounds. Those may reach anywhere, so each of the CPU's pieces has
// whole lines. A GPU takes all lines at once.
class BoundedGradient : private Gradient {
 public:
  using Gradient::Gradient;

  void run(const Bounds& forwards) {
    if (picks_one_element()) return add_to_picks(forwards);
    if (in_one_call(forwards) == Coverage::All) return;
    const int64_t length = grad_.size(dim_);
    const Bounds backwards = forwards.transposed();
    Pieces::wide(x_, dim_, length).for_runs([&](c10::ArrayRef<Piece> run) {
      const Piece piece = with_steps(run[0], dim_, 0, length);
      slide_terms(piece, piece, piece, forwards, backwards);
    });
    sums_.finish();
  }

 private:
  Coverage in_one_call(const Bounds& bounds) {
    Coverage coverage = Coverage::None;
    BoundedGradientCall kernel{pass(Pass::Slopes), bounds.ranges(), &coverage, int(terms_.size())};
    Device(x_).run(kernel, {});
    if (coverage == Coverage::None) return coverage;
    std::ranges::copy(terms_, kernel.terms);
    const Tensor to = sums_.is_summed() ? at::empty_like(x_, at::kDouble) : result_;
    slide_gradient(kernel, dim_, {x_, y_}, grad_, to);
    if (sums_.is_summed()) result_.copy_(at::sum_to(to, result_.sizes()));
    return coverage;
  }

  // A GPU's scatter_add() has no fixed order. The kernel that serves quantiles has one.
  void add_to_picks(const Bounds& bounds) {
    const Tensor picks = at::empty_like(x_, at::kLong);
    slide(pass(Pass::Indices), bounds, dim_, {x_, {}}, {}, picks);
    Planner planner(picks, dim_);
    planner.read(TapSlots::kHigh, picks);
    planner.read(TapSlots::kWeight, grad_);  // It has no effect where the two taps are one.
    planner.read(TapSlots::kGrad, grad_);
    planner.write(result_);
    const int64_t length = bounds.ranges().length;
    Device(picks).run(TappedCall{length, length, 1, bounds.ranges()}, planner.finish());
  }
};

// The gradient of expanding and ewm. A line that spans several pieces is first totalled forwards,
// so that each piece knows the state before it. One that spans processes is totalled both ways.
class ScanGradient : private Gradient {
 public:
  using Gradient::Gradient;

  void run(const Arguments& call) {
    if (!Part::current() && !sums_.is_summed() && differentiate() == Coverage::All) return;
    std::vector<ForwardScan> forwards{[this](const Piece& piece) { return slopes(piece); }};
    if (needs_decay_scan())
      forwards.emplace_back([this](const Piece& piece) { return factors(piece); });
    sweep_pieces(call, Line(dim_, false), x_, forwards, terms_.size(),
                 std::bind_front(&ScanGradient::visit, this));
    sums_.finish();
  }

 private:
  Coverage differentiate() const {
    MovingGradientCall kernel{settings_.spec, {}, {}, int(terms_.size())};
    if (settings_.kind == kEwm) kernel.decay = settings_.decay;
    std::ranges::copy(terms_, kernel.terms);
    return in_one_pass(kernel, all_of, result_);
  }

  // The gradient of a picked element runs as an ewm too: its factor is 0 at each step that makes a
  // new pick, and otherwise 1.
  bool decays() const { return settings_.kind == kEwm || picks_one_element(); }
  // Whether the factors need a scan of their own. A term that has no centre passes them in its
  // place.
  bool needs_decay_scan() const {
    return settings_.kind == kEwm && settings_.row.gradient != GradientForm::Constant;
  }

  PieceScan slopes(const Piece& piece, Term term = {}) const {
    const StatisticSpec spec = pass(Pass::Slopes, term);
    return {settings_.kind == kEwm ? launching(EwmCall{spec, settings_.decay})
                                   : launching(ExpandingCall{spec}),
            {piece.of(x_), piece.of(y_.defined() ? y_ : x_), piece.of(grad_)}};
  }
  PieceScan factors(const Piece& piece) const {
    StatisticSpec spec = pass(Pass::Slopes);
    spec.statistic = Statistic::Mean;
    return {launching(EwmCall{spec, settings_.decay}),
            {values(piece), piece.of(x_), piece.of(grad_)}};
  }
  Launch summing(Term term) const {
    const StatisticSpec spec = pass(Pass::Gradient, term);
    if (!decays()) return launching(ExpandingCall{spec});
    return launching(
        EwmCall{spec, settings_.kind == kEwm ? settings_.decay : Decay{.adjusts = false}});
  }

  void visit(const Piece& piece, c10::ArrayRef<Carry> before, ScanBack scan_back, bool writes) {
    const Tensor found = slopes_.like(piece.of(x_)), centres = centres_.like(found);
    const Tensor decayed = needs_decay_scan() ? factors_.like(found) : centres;
    if (needs_decay_scan()) before[1].scan(factors(piece), {found, decayed});
    const auto take = [&](size_t k, const Tensor& to) {
      before[0].scan(slopes(piece, terms_[k]), {found, centres});
      PieceScan sums{summing(terms_[k]), {found, centres, values(piece, terms_[k].reads_other)}};
      if (decays()) sums.inputs.push_back(decayed);
      scan_back(k, sums, to);
    };
    if (writes) return add_terms(piece, take);
    for (size_t k = 0; k < terms_.size(); ++k) take(k, {});
  }

  Buffer factors_;
};

// Here self is the gradient of the results, and `own` the operand whose gradient is wanted.
class MovingAdjoint final : public Adjoint {
 public:
  explicit MovingAdjoint(const Arguments& arguments) : Adjoint(arguments), settings_(arguments) {
    const StatisticRow& row = settings_.row;
    TORCH_CHECK(std::ranges::none_of(meta.inputs, &Tensor::is_complex), meta.op,
                "(): takes no complex tensor");
    TORCH_CHECK_VALUE(row.gradient != GradientForm::None &&
                          row.takes_pairs() == arguments.tensor("other").defined(),
                      meta.op, "(): ", row.name, " has no gradient with these operands");
    TORCH_CHECK_VALUE(settings_.has_bounds || !arguments.tensor("bounds").defined(), meta.op,
                      "(): only a window has bounds");
    describe_bounds(arguments, meta, meta.maybe_wrap_dim(call.integer("dim")));
    add_gradient_of(arguments.tensor("own"));
  }

  void run(at::TensorList results) const override {
    if (self().numel() == 0) return void(results[0].zero_());
    const int64_t dim = meta.maybe_wrap_dim(call.integer("dim"));
    if (settings_.has_bounds)
      return BoundedGradient(call, settings_, dim, results[0]).run(Bounds(call));
    if (settings_.kind == kRolling) return WindowGradient(call, settings_, dim, results[0]).run();
    ScanGradient(call, settings_, dim, results[0]).run(call);
  }

 private:
  Settings settings_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<MovingAdjoint>(
      library,
      {.name = "_moving_adjoint",
       .arguments = "Tensor self, Tensor own, Tensor? other, int statistic, int dim, int? window, "
                    "float? alpha, int? min_periods, bool center, bool adjust, bool ignore_na, "
                    "bool skipna, float correction, bool bias, Tensor? bounds=None",
       .extent = Extent::Adjoint,
       .extent_kinds = kRolling | kExpanding | kEwm,
       .unbatched = {"bounds"},
       .decomposition = [](const Arguments& call) {
         return as_described(call, expanded_gradient(call));
       }});
  differentiate(library, {"_moving_adjoint"}, formula_of_adjoint());
}

}  // namespace dimwise::moving
