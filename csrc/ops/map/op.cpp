#include "ops/map/op.h"

#include <ATen/ExpandUtils.h>

#include "glue/call/device.h"
#include "glue/forms/library.h"
#include "glue/call/planner.h"
#include "glue/forms/variants.h"

namespace dimwise {
namespace {

// Every argument after self is a parameter. One that is left out is 0, or 1 for `unit`.
class Elementwise final : public Call {
 public:
  Elementwise(const Arguments& arguments, Map op)
      : Call(arguments.name(), arguments.self()), op_(op), arguments_(arguments) {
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
    run_map(op_, results[0].scalar_type(), meta.self(), stacked, results[0]);
  }

 private:
  Map op_;
  const Arguments& arguments_;
};

}  // namespace

void run_map(Map op, at::ScalarType element, const Tensor& self, const Tensor& parameters,
             const Tensor& result) {
  Planner planner(self, DimSet());
  planner.write(result);
  planner.read_stacked(kSecondInput, parameters);
  Device device(self);
  device.kernels().map({op, to_dtype(element)}, planner.finish(), device);
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op(
      library,
      {"_affine",
       "Tensor self, Tensor? centre, Tensor? residual, Tensor? unit, Tensor slope, Tensor? offset"},
      describe_as<Elementwise>(Map::Affine));
  define_op(library, {"_softmax", "Tensor self, Tensor lead, Tensor excess, Tensor slope"},
            describe_as<Elementwise>(Map::Softmax));
}

}  // namespace dimwise
