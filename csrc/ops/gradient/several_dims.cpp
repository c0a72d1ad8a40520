// Defines the private op that gives `gradient` along several dims at once. See several_dims.h.
#include "ops/gradient/several_dims.h"

#include "glue/autograd/adjoint.h"

namespace dimwise {
namespace {

EvenDims dims_of_call(const Arguments& call) {
  return {call["dim"].toIntVector(), call["spacing"].toDoubleVector(), call.integer("edge_order"),
          call.integer("periodic")};
}

// Calls the op for one dim, which is _gradient_along or _gradient_adjoint, along dim k.
Tensor along_one(const char* op, const EvenDims& along, size_t k, const Tensor& values) {
  return invoke(
      op,
      {values, along.dims[k], {}, along.spacings[k], along.edge_order, along.is_periodic(k)})[0];
}

void check_dims(const Meta& meta, const EvenDims& along, size_t count) {
  const Tensor& self = meta.self();
  TORCH_CHECK(self.is_floating_point(), meta.op, "(): input must be a real floating tensor");
  TORCH_CHECK(along.dims.size() == count && along.spacings.size() == count, meta.op,
              "(): dim and spacing must have ", count, " entries each");
  TORCH_CHECK(along.edge_order == 1 || along.edge_order == 2, meta.op,
              "(): edge_order must be 1 or 2");
  int64_t before = -1;
  for (size_t k = 0; k < count; ++k) {
    const int64_t dim = along.dims[k], fewest = along.is_periodic(k) ? 2 : along.edge_order + 1;
    TORCH_CHECK(std::exchange(before, dim) < dim && dim < self.dim(), meta.op,
                "(): dim must list dims of the input in rising order");
    TORCH_SYM_CHECK(self.sym_size(dim).sym_ge(fewest), meta.op, "(): dim ", dim,
                    " must have at least ", fewest, " elements");
  }
}

// Whether one launch can serve all the dims. Only a GPU has that kernel. Its tile has three axes,
// one of which must be the results' fastest.
bool has_one_kernel(const EvenDims& along, at::TensorList results) {
  const Tensor& first = results[0];
  const auto is_dense = [&](int64_t dim) { return first.stride(dim) == 1; };
  const auto is_like_first = [&](const Tensor& result) {
    return result.strides() == first.strides() && !result.is_neg();
  };
  return !first.is_cpu() && std::ranges::all_of(results, is_like_first) &&
         std::ranges::all_of(along.spacings, GradientCall::suits_float32) &&
         (along.dims.size() < EvenDims::kMost || std::ranges::any_of(along.dims, is_dense));
}

void launch(const EvenDims& along, at::TensorList inputs, at::TensorList results, bool adjoint) {
  DimMask dims;
  for (const int64_t dim : along.dims) dims.set(dim);
  Planner planner(inputs[0], dims);
  for (size_t k = 1; k < inputs.size(); ++k) planner.read(input_slot(int(k)), inputs[k]);
  planner.write(results);
  GradientCall call{
      to_dtype(results[0].scalar_type()), {along.spacings[0], 0}, int(along.edge_order), adjoint};
  std::ranges::copy(along.spacings, call.spacings);
  call.is_periodic = along.is_periodic(0), call.periodic_axes = int(along.periodic);
  Device(inputs[0]).run(call, planner.finish_apart());
}

class EvenSlopes final : public Call {
 public:
  explicit EvenSlopes(const Arguments& arguments)
      : Call("gradient", arguments.self()), along_(dims_of_call(arguments)) {
    check_dims(meta, along_, arguments.traits().results.size());
    for (const int64_t dim : along_.dims) {
      along.set(dim);
      meta.add_result_like_self(meta.self().scalar_type());
    }
  }

  static Results expand(const Arguments& call) {
    const EvenDims dims = dims_of_call(call);
    Results results;
    for (size_t k = 0; k < dims.dims.size(); ++k)
      results.push_back(along_one("_gradient_along", dims, k, call.self()));
    return results;
  }

  void run(at::TensorList results) const override { along_.write_slopes(meta.self(), results); }

 private:
  EvenDims along_;
};

// The transpose of EvenSlopes. It takes a gradient for each dim, applies that dim's transpose to
// it, and sums the results.
class EvenSlopesAdjoint final : public Adjoint {
 public:
  explicit EvenSlopesAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    check_dims(meta, dims_of_call(call), grads_of(call).size());
    meta.add_result_like_self(self().scalar_type());
  }

  static Tensor expand(const Arguments& call) {
    const Results grads = grads_of(call);
    Tensor sum;
    for (size_t k = 0; k < grads.size(); ++k) {
      const Tensor grad = wide(grads[k]).expand_symint(call.self().sym_sizes());
      sum = plus(sum, along_one("_gradient_adjoint", dims_of_call(call), k, grad));
    }
    return sum;
  }

  void run(at::TensorList results) const override {
    const EvenDims dims = dims_of_call(call);
    if (has_one_kernel(dims, results)) return launch(dims, grads_of(call), results, true);
    results[0].copy_(expand(call));
  }

 private:
  static Results grads_of(const Arguments& call) {
    Results grads{call.self(), call.tensor("second")};
    if (const Tensor& third = call.tensor("third"); third.defined()) grads.push_back(third);
    return grads;
  }
};

ByArgument slopes_backward(const Record& call, const Results& all_grads) {
  const EvenDims all = dims_of_call(call);
  EvenDims used{{}, {}, all.edge_order};
  std::array<c10::IValue, EvenDims::kMost> grads;
  for (size_t k = 0; k < all.dims.size(); ++k) {
    if (!all_grads[k].defined()) continue;
    grads[used.dims.size()] = all_grads[k];
    used.add(all.dims[k], all.spacings[k], all.is_periodic(k));
  }
  if (used.dims.size() == 1)
    return {{"self", along_one("_gradient_adjoint", used, 0, grads[0].toTensor())}};
  return {
      {"self", invoke("_gradient_adjoints", {grads[0], grads[1], grads[2], used.dims, used.spacings,
                                             used.edge_order, used.periodic})[0]}};
}

Results slopes_forward(const Record& call, const ByArgument& tangents) {
  return dims_of_call(call).slopes(real_part(tangents["self"]));
}

}  // namespace

Results EvenDims::slopes(const Tensor& self) const {
  return invoke(dims.size() == 2 ? "_gradient_2d" : "_gradient_3d",
                {self, dims, spacings, edge_order, periodic});
}

void EvenDims::write_slopes(const Tensor& self, at::TensorList results) const {
  if (has_one_kernel(*this, results)) return launch(*this, self, results, false);
  for (size_t k = 0; k < dims.size(); ++k)
    launch({{dims[k]}, {spacings[k]}, edge_order, is_periodic(k)}, self, results[k], false);
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string along = "int[] dim, float[] spacing, int edge_order, int periodic";
  const auto define = [&](const char* name, std::vector<const char*> results) {
    define_op<EvenSlopes>(library, {.name = name,
                                    .arguments = "Tensor self, " + along,
                                    .extent = Extent::Stencil,
                                    .results = std::move(results),
                                    .decomposition = EvenSlopes::expand});
    differentiate(library, {name}, {slopes_backward, slopes_forward});
  };
  define("_gradient_2d", {"first", "second"});
  define("_gradient_3d", {"first", "second", "third"});
  define_adjoint<EvenSlopesAdjoint>(library, "_gradient_adjoints",
                                    "Tensor self, Tensor second, Tensor? third, " + along);
}

}  // namespace dimwise
