// Defines _varying_ewm, and the adjoint op that gives its three gradients. Python calls it for an
// ewm that has times or a tensor as its decay, and for ewm and expanding with groups or a State.
#include "ops/varying_ewm/op.h"

#include <ATen/ops/where.h>

#include <numeric>

#include "glue/autograd/adjoint.h"
#include "glue/call/planner.h"
#include "glue/forms/variants.h"
#include "ops/extents/extents.h"
#include "ops/group/grouping.h"
#include "ops/moving/op.h"

namespace dimwise::varying {
namespace {

// A carry has self's shape, but for its words along the dim. `rate` is for lines that have no
// `rates`. `intervals` and `offsets` are those of the steps once they are in `order`.
constexpr const char* kArguments =
    "Tensor self, Tensor? other, Tensor? rates, Tensor? carry, Tensor? intervals, Tensor? offsets, "
    "Tensor? order, int dim, int statistic, float rate, bool adjust, bool ignore_na, bool skipna, "
    "float correction, int fewest, float fill";
constexpr std::array kDifferentiable{"self", "other", "rates"};

// The narrowest dtype of the kernel's that holds this one.
at::ScalarType dtype_in_kernel(at::ScalarType dtype) {
  return at::isFloatingType(dtype) && dtype != at::kDouble ? at::kFloat : at::kDouble;
}

class VaryingCall : public CallAlongDim {
 protected:
  explicit VaryingCall(const Arguments& arguments)
      : CallAlongDim(arguments, arguments.self()),
        call_(arguments),
        row_(extents::statistic_of(arguments)),
        words_(CarryLayout(row_).words()) {
    const Tensor& x = meta.self();
    const bool is_extreme = row_.state == StateKind::Extreme && !row_.gives_int64() &&
                            options_of(call_).expands && !call_.flag("carries") &&
                            !call_.tensor("carry").defined();
    TORCH_CHECK(((row_.extents & kEwm) || is_extreme) &&
                    row_.takes_pairs() == call_.tensor("other").defined(),
                meta.op, "(): has no ", row_.name, " of these operands");
    TORCH_CHECK(x.dim() > 0, meta.op, "(): self must have a dim");
    const auto add = [&](const char* name, at::SymIntArrayRef sizes, OptionalDtype dtype = {}) {
      const Tensor& given = call_.tensor(name);
      if (!given.defined()) return;
      meta.add_broadcast_input(name, given, sizes, "the shape that self gives it");
      TORCH_CHECK_TYPE(!dtype || given.scalar_type() == dtype, meta.op, "(): ", name,
                       " has the wrong dtype, ", given.scalar_type());
    };
    add("other", x.sym_sizes());
    add("rates", per_line(1, at::kDouble).sizes, at::kDouble);
    add("carry", per_line(words_, at::kDouble).sizes, at::kDouble);
    add("intervals", x.sym_size(dim_), at::kDouble);
    add("order", x.sym_size(dim_), at::kLong);
    meta.add_input("offsets", call_.tensor("offsets"));
    TORCH_CHECK(!meta.any_input([](const Tensor& each) { return each.is_complex(); }), meta.op,
                "(): takes no complex tensor");
  }

  // Some words for each line, of which each is contiguous across the lines.
  ResultSpec per_line(int64_t words, at::ScalarType dtype) const {
    ResultSpec spec{at::SymDimVector(meta.self().sym_sizes()), dtype, {dim_}};
    spec.sizes[dim_] = words;
    for (int64_t d = 0; d < meta.self().dim(); ++d) {
      if (d != dim_) spec.order.push_back(d);
    }
    return spec;
  }

  // The caller has set the arrays of `kernel` that are written.
  void launch(VaryingEwmCall kernel, const Tensor& result, const Tensor& grad) const {
    const auto ready = [](const Tensor& each) {
      return each.defined() ? as_native(each, dtype_in_kernel(each.scalar_type())) : each;
    };
    const Tensor x = ready(meta.self()), y = ready(call_.tensor("other"));
    const Tensor rates = ready(call_.tensor("rates")), given = ready(grad);
    const int64_t length = x.size(dim_);
    TORCH_CHECK(length > 0, meta.op, "(): needs at least one step");
    Results held;
    const auto hold = [&]<class T>(const T*& to, const Tensor& array) {
      to = held.emplace_back(array.resolve_neg().contiguous()).template const_data_ptr<T>();
    };
    if (const Tensor& carry = call_.tensor("carry"); carry.defined())
      hold(kernel.carry, carry.expand_symint(per_line(words_, at::kDouble).sizes).movedim(dim_, 0));
    if (const Tensor& intervals = call_.tensor("intervals"); intervals.defined())
      hold(kernel.intervals, intervals.expand(length));
    if (const Tensor& order = call_.tensor("order"); order.defined())
      hold(kernel.order, order.expand(length));
    if (const Tensor& offsets = call_.tensor("offsets"); offsets.defined()) {
      TORCH_CHECK(offsets.numel() > 0 && !kernel.carry && !kernel.next_carry, meta.op,
                  "(): offsets must not be empty, and take no carry");
      hold(kernel.segments.offsets, group::ready_offsets(offsets, length));
      kernel.segments.groups = offsets.numel() - 1;
    }
    kernel.options = options_of(call_), kernel.rate = call_["rate"].toDouble();
    kernel.segments.length = length, kernel.lines = x.numel() / length, kernel.words = words_;

    Planner planner(x, dim_);
    planner.read(kernel.kOther, y), planner.read(kernel.kRates, rates),
        planner.read(kernel.kGrad, given);
    planner.number_slices(kernel.kLine);
    planner.write(result);
    Device(x).run(kernel, planner.finish());
  }

  const Arguments& call_;
  const StatisticRow& row_;
  int words_;
};

// Its results are float32, unless `dtype` is float64.
class VaryingEwm final : public VaryingCall {
 public:
  explicit VaryingEwm(const Arguments& arguments) : VaryingCall(arguments) {
    moving::checked_eps(arguments);
    meta.add_result_like_self(dtype_in_kernel(arguments["dtype"].toScalarType()));
    meta.results.push_back(per_line(arguments.flag("carries") ? words_ : 0, at::kDouble));
  }

  void run(at::TensorList results) const override {
    VaryingEwmCall kernel{};
    if (call_.flag("carries")) kernel.next_carry = results[1].mutable_data_ptr<double>();
    launch(kernel, results[0], {});
  }
};

class VaryingEwmAdjoint final : public VaryingCall {
 public:
  // A gradient that is not wanted has no steps.
  explicit VaryingEwmAdjoint(const Arguments& arguments) : VaryingCall(arguments) {
    const Tensor& other = arguments.tensor("other");
    at::ScalarType dtype = dtype_in_kernel(meta.self().scalar_type());
    if (other.defined()) dtype = promoted(dtype, dtype_in_kernel(other.scalar_type()));
    meta.add_broadcast_input("grad", arguments.tensor("grad"), meta.self().sym_sizes(),
                             "self's shape");
    meta.add_result_in_order_of_self(dtype);
    meta.results.push_back(other.defined() ? meta.results[0] : per_line(0, dtype));
    meta.results.push_back(per_line(arguments.flag("of_rates"), at::kDouble));
  }

  void run(at::TensorList results) const override {
    VaryingEwmCall kernel{};
    if (results[1].numel() > 0)
      kernel.other_gradient = operand_of(results[1], results[1].mutable_data_ptr());
    if (results[2].numel() > 0) kernel.rate_gradients = results[2].mutable_data_ptr<double>();
    launch(kernel, results[0], call_.tensor("grad"));
  }

  static Results expand(const Arguments& call) {
    const VaryingEwmAdjoint described(call);
    const Tensor& x = call.self();
    Results found;
    Tensors inputs;
    std::vector<size_t> wanted;
    for (size_t i = 0; i < kDifferentiable.size(); ++i) {
      const at::SymDimVector& sizes = described.meta.results[i].sizes;
      found.push_back(x.new_zeros_symint(sizes));
      const Tensor& input = call.tensor(kDifferentiable[i]);
      if (!input.defined() || (i == 2 && !call.flag("of_rates"))) continue;
      inputs.push_back(wide(input).expand_symint(sizes)), wanted.push_back(i);
    }
    const auto results = [&](const Tensors& given) -> Tensors {
      Stack values = call.values().vec();
      for (size_t i = 0; i < given.size(); ++i)
        values[call.position(kDifferentiable[wanted[i]])] = given[i];
      return {by_recurrences(Arguments(call.op(), values))[0]};
    };
    const Tensors gradients =
        gradients_of(results, inputs, {wide(call.tensor("grad")).expand_as(x)});
    for (size_t i = 0; i < wanted.size(); ++i) found[wanted[i]] = gradients[i];
    return found;
  }
};

ByArgument backward(const Record& call, const Results& grads) {
  const Results found =
      call.pass_to("_varying_ewm_adjoint", {{"grad", grads[0]}, {"of_rates", call.wants("rates")}});
  return {{"self", found[0]}, {"other", found[1]}, {"rates", found[2]}};
}

bool has_adjoint(const Arguments& call) {
  return !any_tensor(call.values(), has_tangent) &&
         extents::statistic_of(call).statistic != Statistic::ZScore;
}

// Any other call takes its derivatives from the recurrences, and its values and carry from the
// kernel.
Results with_tangents(const Arguments& call) {
  Stack constants = call.values().vec();
  replace_tensors(constants, [](const Tensor& x) { return x.detach(); });
  Results results = call_op(call.op(), std::move(constants));
  const Tensor smooth = by_recurrences(call)[0];
  results[0] = results[0] + replaced(smooth - smooth.detach(), is_not_finite(smooth), 0);
  return results;
}

}  // namespace

VaryingEwmOptions options_of(const Arguments& call) {
  const bool is_timed = call.tensor("intervals").defined();
  return {.statistic = extents::statistic_of(call).statistic,
          .is_timed = is_timed,
          .expands = !is_timed && !call.tensor("rates").defined() && call["rate"].toDouble() == 0,
          .adjusts = call.flag("adjust"),
          .ignores_nan = call.flag("ignore_na"),
          .skips_nan = call.flag("skipna"),
          .correction = call["correction"].toDouble(),
          .fewest = double(call.integer("fewest")),
          .fill = call["fill"].toDouble(),
          .eps = moving::checked_eps(call)};
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::vector<const char*> unbatched{"intervals", "offsets", "order"};
  define_op<VaryingEwm>(
      library, {.name = "_varying_ewm",
                .arguments = c10::str(kArguments, ", ScalarType dtype, bool carries, float eps=0."),
                .extent = Extent::Stencil,
                .results = {"values", "next_carry"},
                .unbatched = unbatched,
                .decomposition = [](const Arguments& call) {
                  return as_described(call, by_recurrences(call));
                }});
  const Formula formula{
      .backward = backward,
      .saves = {{"self"}, {"other"}, {"rates"}, {"carry"}, {"intervals"}, {"offsets"}, {"order"}},
      .constant_results = {1}};
  expand_to_differentiate(library, {"_varying_ewm"}, with_tangents, {has_adjoint, formula});
  define_adjoint<VaryingEwmAdjoint>(
      library, {.name = "_varying_ewm_adjoint",
                .arguments = c10::str(kArguments, ", Tensor grad, bool of_rates"),
                .extent = Extent::Adjoint,
                .results = {"of_self", "of_other", "of_each_rate"},
                .unbatched = unbatched});
}

}  // namespace dimwise::varying
