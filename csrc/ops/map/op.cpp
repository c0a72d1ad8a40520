#include "ops/map/op.h"

#include <ATen/ExpandUtils.h>

#include "glue/call/device.h"
#include "glue/call/planner.h"
#include "glue/forms/library.h"
#include "glue/forms/variants.h"

namespace dimwise {
namespace {

// Every argument after self is a parameter. One that is left out is 0, or 1 for `unit`.
class Elementwise final : public Call {
 public:
  Elementwise(const Arguments& arguments, MapCall::Kind kind)
      : Call(arguments.name(), arguments.self()), kind_(kind), arguments_(arguments) {
    for (const c10::IValue& value : arguments.values().slice(1)) {
      if (value.isNone()) continue;
      meta.add_broadcast_input("a parameter", value.toTensor(), meta.self().sym_sizes(),
                               "input's shape");
    }
    meta.add_result_in_order_of_self(floating_dtype(meta.self().scalar_type()));
  }

  void run(at::TensorList results) const override {
    const c10::ArrayRef<c10::IValue> given = arguments_.values().slice(1);
    at::DimVector sizes(meta.self().dim(), 1);
    for (const Tensor* input : c10::ArrayRef<const Tensor*>(meta.inputs).slice(1)) {
      sizes = at::infer_size_dimvector(sizes, input->sizes());
    }
    ResultSpec spec{{sizes.begin(), sizes.end()}, widest_dtype(results[0].scalar_type())};
    spec.sizes.insert(spec.sizes.begin(), std::ssize(given));
    const Tensor stacked = allocate(spec, meta.self());
    for (int i = 0; i < std::ssize(given); ++i) {
      given[i].isNone() ? stacked[i].fill_(i + 1 == arguments_.position("unit") ? 1 : 0)
                        : stacked[i].copy_(given[i].toTensor());
    }
    run_map(kind_, results[0].scalar_type(), meta.self(), stacked, results[0]);
  }

 private:
  MapCall::Kind kind_;
  const Arguments& arguments_;
};

}  // namespace

void run_map(MapCall::Kind kind, at::ScalarType element, const Tensor& self,
             const Tensor& parameters, const Tensor& result) {
  Planner planner(self, DimSet());
  planner.write(result);
  planner.read_stacked(kMapParameters, parameters);
  Device device(self);
  device.run(MapCall{kind, to_dtype(element)}, planner.finish());
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op(library,
            {.name = "_affine",
             .arguments = "Tensor self, Tensor? centre, Tensor? residual, Tensor? unit, Tensor "
                          "slope, Tensor? offset",
             .extent = Extent::Elementwise,
             .is_private = true,
             .broadcasts = {"centre", "residual", "unit", "slope", "offset"}},
            describe_as<Elementwise>(MapCall::Affine));
  define_op(library,
            {.name = "_softmax",
             .arguments = "Tensor self, Tensor lead, Tensor excess, Tensor slope",
             .extent = Extent::Elementwise,
             .is_private = true,
             .broadcasts = {"lead", "excess", "slope"}},
            describe_as<Elementwise>(MapCall::Softmax));
}

}  // namespace dimwise
