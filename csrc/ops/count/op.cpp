// Defines count_nonzero, any and all: checks their arguments, describes their result, and launches
// a CountCall.
#include "ops/count/op.h"

#include "glue/autograd/autograd.h"
#include "glue/call/reduction.h"
#include "glue/forms/library.h"

namespace dimwise {
namespace {

class Count final : public Reduction {
 public:
  Count(const Arguments& arguments, CountCall::Question question)
      : Reduction(arguments), question_(question) {
    add_result(counts() ? at::kLong : element_ == at::kByte ? at::kByte : at::kBool);
    if (keepdim_ || !arguments["dim"].isNone()) aten_overload = counts() ? "dim_IntList" : "dims";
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

void define_count(torch::Library& library, const char* name, CountCall::Question question,
                  const char* aten) {
  define_op<Count>(library,
                   {.name = name,
                    .arguments = kReductionArguments,
                    .extent = Extent::Reduce,
                    .empty_dim_means_no_dims = question != CountCall::HowMany,
                    .routes = {{aten}}},
                   question);
  differentiate(library, {name}, {});  // The result is an integer or a bool.
}

}  // namespace

// Whether a byte is 0 does not depend on its type, so all one-byte dtypes are read as uint8.
void launch_count(CountCall::Question question, const Tensor& self, Plan& plan, Device& device) {
  const DType dtype = self.element_size() == 1 ? DType::UInt8 : to_dtype(self.scalar_type());
  if (Operand& input = plan.operands[kInput]; size_of(input.dtype) == 1) input.dtype = DType::UInt8;
  device.run(CountCall{dtype, question}, plan);
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_count(library, "count_nonzero", CountCall::HowMany, "count_nonzero.dim_IntList");
  define_count(library, "any", CountCall::Any,
               "any any.dim any.dims any.all_out any.out any.dims_out");
  define_count(library, "all", CountCall::All,
               "all all.dim all.dims all.all_out all.out all.dims_out");
}

}  // namespace dimwise
