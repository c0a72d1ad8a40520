// Defines linear_recurrence, which takes factors a and terms b and gives h[t] = a[t] h[t-1] + b[t],
// its saving op, and the transposed op that derivatives use.
#include "glue/call/scan.h"
#include "glue/forms/library.h"
#include "ops/recurrence/derivative.h"

namespace dimwise {
namespace {

// The meta function that a recurrence and its transpose share. `b` plays the role of self.
class FactorScan : private ExpandedInput, public Scan {
 public:
  Results with_aten(const Arguments& /*arguments*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, meta.op,
                                "(): needs strided CPU or CUDA tensors of a dtype that "
                                "dimwise has kernels for, since torch has no such op");
  }

 protected:
  explicit FactorScan(const Arguments& arguments)
      : ExpandedInput{expand_with(arguments.tensor("b"), arguments.tensor("a"))},
        Scan(arguments, expanded),
        a_(arguments.tensor("a")) {
    meta.add_broadcast_input("a", a_, self().sym_sizes(), "b's shape");
    // A number, which comes as a 0-dim float64 tensor, does not widen the result.
    if (arguments.tensor("b").dim() == 0 && self().dim() > 0) element_ = a_.scalar_type();
  }

  // Adds the result. Its dtype is `wanted`, or else `element_` made floating, or made complex if
  // any input is complex.
  void add_result(OptionalDtype wanted = {}) {
    at::ScalarType dtype = floating_dtype(element_);
    if (std::ranges::any_of(meta.inputs, &Tensor::is_complex))
      dtype = promoted(dtype, at::kComplexFloat);
    if (wanted) {
      const bool is_complex = at::isComplexType(dtype);
      TORCH_CHECK_TYPE(is_complex ? at::isComplexType(*wanted) : at::isFloatingType(*wanted),
                       meta.op, "(): dtype must be a ", is_complex ? "complex" : "floating",
                       " one for these operands, but is ", *wanted);
    }
    meta.add_result_like_self(wanted.value_or(dtype));
    if (wanted) dtype = promoted(dtype, *wanted);
    // Wide integers are not rounded to the result's precision on the way in.
    const auto is_wide = [](const Tensor& t) {
      return is_integral(t.scalar_type()) && t.element_size() > 2;
    };
    element_ = is_wide(self()) || is_wide(a_) ? widest_dtype(dtype) : dtype;
  }

  const Tensor& a_;
};

class Recurrence : public FactorScan {
 public:
  explicit Recurrence(const Arguments& arguments)
      : FactorScan(arguments), initial_(arguments.tensor("initial")) {
    if (initial_.defined()) {
      meta.add_broadcast_input(
          "initial", initial_,
          shape_from_dim_mask(self().sym_sizes(), along, initial_.dim() == self().dim()),
          "the shape of one step of b");
    }
    for (const Tensor* input : {&a_, &initial_}) {
      if (input->defined() && input->dim() > 0) element_ = promoted(element_, input->scalar_type());
    }
    add_result(arguments.dtype());
  }

  Tensor aligned(std::string_view argument, const Tensor& tensor) const override {
    if (argument != "initial") return Scan::aligned(argument, tensor);
    return as_one_step(tensor, dim_, self().dim());
  }

  // The first part of a line has an empty carry, which lacks the initial value. So that part runs
  // as an ordinary call.
  void finish(const Tensor& carries, at::TensorList results) const override {
    starts_from_initial() ? run(results) : Scan::finish(carries, results);
  }

 protected:
  bool starts_from_initial() const { return initial_.defined() && first_position() == 0; }

  void read_elements(Planner& planner) const override {
    planner.read(RecurrenceCall::kFactors, a_);
  }

  void read_slices(Planner& planner) const override {
    if (starts_from_initial()) planner.read_per_slice(RecurrenceCall::kInitial, initial_);
  }

  void launch(Plan& plan, Device& device) const override {
    device.run(RecurrenceCall{element(), to_dtype(a_.scalar_type())}, plan);
  }

 private:
  const Tensor& initial_;
};

class RecurrenceAdjoint final : public FactorScan {
 public:
  explicit RecurrenceAdjoint(const Arguments& arguments)
      : FactorScan(arguments), scale_(arguments.tensor("scale")) {
    meta.add_broadcast_input("scale", scale_, self().sym_sizes(), "b's shape");
    add_result();
  }

 private:
  void read_elements(Planner& planner) const override {
    planner.read(RecurrenceAdjointCall::kFactors, a_);
    planner.read(RecurrenceAdjointCall::kScales, scale_);
  }

  void launch(Plan& plan, Device& device) const override {
    device.run(RecurrenceAdjointCall{element(), to_dtype(a_.scalar_type())}, plan);
  }

  const Tensor& scale_;
};

Results recurrence_and_checkpoints(const Arguments& call) {
  const Tensor result = invoke("linear_recurrence", call.values().vec())[0];
  const Line line(call, result.dim());
  return as_described(call, {result, as_checkpoints(line, previous_states(call, line))});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const Traits traits{
      .name = "linear_recurrence",
      .arguments =
          "Tensor a, Tensor b, int dim, *, Tensor? initial=None, bool reverse=False, "
          "ScalarType? dtype=None",
      .extent = Extent::Scan,
      .subject = "b",
      .partner = "a",
      .broadcasts = {"a", "b", "initial"},
      .per_slice = "initial"};
  define_op<Recurrence>(library, traits);
  define_checkpointed<Recurrence>(library, traits, "_saving_recurrence", "",
                                  recurrence_and_checkpoints);
  // This op's `reverse` is the direction of the original recurrence. The op itself runs the other
  // way.
  define_op<RecurrenceAdjoint>(
      library, {.name = "_recurrence_adjoint",
                .arguments = "Tensor a, Tensor b, int dim, Tensor scale, bool reverse",
                .extent = Extent::Scan,
                .runs_backwards = true,
                .subject = "b",
                .partner = "a",
                .broadcasts = {"a", "b", "scale"}});
}

}  // namespace dimwise
