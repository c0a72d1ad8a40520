// Minima and maxima, their indices, and their forms that skip NaN.
#include "glue/forms/library.h"
#include "ops/ops.h"
#include "glue/call/reduction.h"

namespace dimwise {
namespace {

enum class Gives : uint8_t { Value, Both, Index, ValueAndIndex };

class Extreme final : public ReductionCall {
 public:
  Extreme(const Arguments& arguments, Reduction op, Gives gives)
      : ReductionCall(arguments, op), gives_(gives) {
    TORCH_CHECK_TYPE(!self().is_complex() || gives == Gives::Value || !kHasFinerErrors, no_order());
    TORCH_CHECK_NOT_IMPLEMENTED(!self().is_complex(), no_order());
    check_has_elements(!arguments.dims().value_or(at::DimVector()).empty());

    if (gives != Gives::Index) add_result(element_);
    if (gives == Gives::Both) add_result(element_);
    if (gives == Gives::Index || gives == Gives::ValueAndIndex) add_result(at::kLong);
  }

  Results with_aten(const Arguments& arguments) const override {
    return arguments.call_aten(meta.op, gives_ == Gives::ValueAndIndex ? "dim" : "");
  }

  void take_outs(at::TensorList outs) override {
    TORCH_CHECK(gives_ != Gives::Value || outs[0].scalar_type() == self().scalar_type(), meta.op,
                "(): Expected the dtype for input and out to match, but got ", self().scalar_type(),
                " for input's dtype and ", outs[0].scalar_type(), " for out's dtype.");
    Call::take_outs(outs);
  }

 private:
  std::string no_order() const {
    return c10::str(meta.op, "(): does not support complex input, since ", self().scalar_type(),
                    " numbers have no order");
  }

  void check_has_elements(bool dims_given) const {
    for (int64_t d = 0; d < self().dim(); ++d) {
      if (!along[d] || !TORCH_GUARD_OR_FALSE(self().sym_size(d).sym_eq(0))) continue;
      TORCH_CHECK_INDEX(!dims_given, meta.op, "(): Expected reduction dim ", d,
                        " to have non-zero size.");
      const std::string message = c10::str(
          meta.op,
          "(): Expected reduction dim to be specified for input.numel() == 0: cannot compute ",
          meta.op, " over an empty dimension as the operation has no identity.");
      TORCH_CHECK_INDEX(gives_ != Gives::Index, message);
      TORCH_CHECK(false, message);
    }
  }

  Gives gives_;
};

// Over the whole tensor, max and min are amax and amin, but for taking an out of any wider dtype.
template <Reduction Kind>
struct Whole {
  static Tensor functional(const Tensor& self, bool keepdim) {
    return (Kind == Reduction::Max ? amax : amin)(self, {}, keepdim);
  }

  static Tensor& into(const Tensor& self, bool keepdim, Tensor& out) {
    const char* const name = Kind == Reduction::Max ? "max" : "min";
    check_out_castable(name, out, self.scalar_type());
    const Tensor value = functional(self, keepdim).to(out.scalar_type());
    invoke(Kind == Reduction::Max ? "amax" : "amin", {value, {}, keepdim, out}, "out");
    return out;
  }

  static void define(torch::Library& library, const std::string& name) {
    const std::string arguments = "(Tensor self, *, bool keepdim=False";
    define_composite<functional>(library, name + arguments + ") -> Tensor");
    define_composite<into>(library, name + ".out" + arguments + ", Tensor(a!) out) -> Tensor(a!)");
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  using enum Reduction;
  for (const auto& [suffix, value, index] :
       {std::tuple("min", Min, ArgMin), {"max", Max, ArgMax}}) {
    const std::string name = suffix;
    for (const char* prefix : {"a", "nan"}) {
      define_op(library, {prefix + name, kReductionArguments},
                describe_as<Extreme>(value, Gives::Value));
    }
    for (const char* prefix : {"arg", "nanarg"}) {
      define_op(library, {prefix + name, kReductionArguments},
                describe_as<Extreme>(index, Gives::Index));
    }
    define_op(library,
              {name + ".dim", "Tensor self, int[1] dim, bool keepdim=False", {"values", "indices"}},
              describe_as<Extreme>(index, Gives::ValueAndIndex));
  }
  Whole<Min>::define(library, "min");
  Whole<Max>::define(library, "max");
  define_op(library,
            {"aminmax", "Tensor self, *, int[1]? dim=None, bool keepdim=False", {"min", "max"}},
            describe_as<Extreme>(Min, Gives::Both));
}

}  // namespace dimwise
