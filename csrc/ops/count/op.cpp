// Defines count_nonzero, any and all: checks their arguments, describes their result, and launches
// a CountCall.
#include "ops/count/op.h"

#include "glue/call/reduction.h"
#include "glue/forms/library.h"

namespace dimwise {
namespace {

class Count final : public Reduction {
 public:
  Count(const Arguments& arguments, CountCall::Question question)
      : Reduction(arguments), question_(question) {
    add_result(counts() ? at::kLong : element_ == at::kByte ? at::kByte : at::kBool);
  }

  Results with_aten(const Arguments& arguments) const override {
    if (!arguments.dims() && !keepdim_) return arguments.call_aten(meta.op);
    return arguments.call_aten(meta.op, counts() ? "dim_IntList" : "dims");
  }

  void take_outs(at::TensorList outs) override {
    if (counts()) return Reduction::take_outs(outs);
    const at::ScalarType dtype = outs[0].scalar_type();
    TORCH_CHECK(dtype == at::kBool || dtype == at::kByte, meta.op,
                "(): out must have dtype Bool or Byte, but has ", dtype);
  }

 private:
  bool counts() const { return question_ == CountCall::HowMany; }

  void launch(Plan& plan, Device& device) const override {
    launch_count(question_, self(), plan, device);
  }

  CountCall::Question question_;
};

}  // namespace

// Whether a byte is 0 does not depend on its type, so all one-byte dtypes are read as uint8.
void launch_count(CountCall::Question question, const Tensor& self, Plan& plan, Device& device) {
  const DType dtype = self.element_size() == 1 ? DType::UInt8 : to_dtype(self.scalar_type());
  if (Operand& input = plan.operands[kInput]; size_of(input.dtype) == 1) input.dtype = DType::UInt8;
  device.run(CountCall{dtype, question}, plan);
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op(library,
            {.name = "count_nonzero",
             .arguments = kReductionArguments,
             .extent = Extent::Reduce,
             .routes = {{"count_nonzero.dim_IntList"}}},
            describe_as<Count>(CountCall::HowMany));
  define_op(library,
            {.name = "any",
             .arguments = kReductionArguments,
             .extent = Extent::Reduce,
             .empty_dim_means_no_dims = true,
             .routes = {{"any any.dim any.dims any.all_out any.out any.dims_out"}}},
            describe_as<Count>(CountCall::Any));
  define_op(library,
            {.name = "all",
             .arguments = kReductionArguments,
             .extent = Extent::Reduce,
             .empty_dim_means_no_dims = true,
             .routes = {{"all all.dim all.dims all.all_out all.out all.dims_out"}}},
            describe_as<Count>(CountCall::All));
}

}  // namespace dimwise
