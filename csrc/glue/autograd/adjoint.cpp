// Checks the operands of adjoint ops, runs their reductions and maps, and defines them with their
// expansions.
#include "glue/autograd/adjoint.h"

#include "glue/call/accumulation.h"
#include "glue/forms/variants.h"

namespace dimwise {
namespace {

class KernelReduction final : public Accumulation {
 public:
  KernelReduction(const Arguments& call, const Tensor& x, const Tensor& weights,
                  const Launch& launch, std::initializer_list<int> statistics)
      : Accumulation(call, x), launch_(launch) {
    weights_ = weights;
    along = call.reduced_dims(x.dim());
    statistics_ = statistics;
  }

 private:
  void launch(Plan& plan, Device& device) const override {
    if (const Part* const part = Part::current()) plan.length = part->length_along(along);
    launch_(plan, device);
  }

  const Launch& launch_;
};

}  // namespace

Adjoint::Adjoint(const Arguments& arguments)
    : Call(arguments.name(), arguments.self()), call(arguments) {
  const std::vector<c10::Argument>& formals = arguments.op().schema().arguments();
  for (size_t i = 1; i < formals.size(); ++i) {
    const c10::IValue& value = arguments.values()[i];
    const std::string& name = formals[i].name();
    if (!is_tensor(value) || name == "checkpoints" || name == "bounds") continue;
    meta.add_broadcast_input(name.c_str(), value.toTensor(), self().sym_sizes(), "input's shape");
  }
  meta.add_input("checkpoints", arguments.tensor("checkpoints"));
  if (arguments.position("dim") >= 0) along = arguments.reduced_dims(self().dim());
}

void Adjoint::add_gradient_of(const Tensor& other) {
  at::SymDimVector sizes(other.sym_sizes());
  sizes.insert(sizes.begin(), self().dim() - other.dim(), 1);
  meta.results.push_back({sizes, floating_dtype(other.scalar_type())});
}

Results Adjoint::reduce(const Tensor& x, const Launch& launch,
                        std::initializer_list<at::ScalarType> dtypes, const Tensor& weights,
                        std::initializer_list<int> statistics) const {
  Results results;
  for (const at::ScalarType dtype : dtypes)
    results.push_back(allocate({shape_from_dim_mask(x.sym_sizes(), along, true), dtype}, x));
  const KernelReduction reduction(call, x, weights, launch, statistics);
  if (const Part* const part = Part::current()) {
    const Tensor state = reduction.state();
    const at::DimVector dims = dims_in(along, x.dim());
    reduction.merge(part->gather({dims.begin(), dims.end()}, state), state);
    reduction.finish(state, results);
  } else {
    reduction.run(results);
  }
  return results;
}

MapParameters Adjoint::parameters(std::initializer_list<Source> sources, PartOf part_of) const {
  MapParameters found;
  for (const auto& [argument, otherwise] : sources)
    found.emplace_back(argument ? part_of(call.tensor(argument)) : Tensor(), otherwise);
  return found;
}

void Adjoint::map_and_sum(const Tensor& result,
                          c10::function_ref<void(PartOf, const Tensor& to)> write) const {
  if (self().numel() == 0) return void(result.zero_());
  if (!self().is_cpu() || result.numel() == self().numel()) return write(all_of, result);

  const at::ScalarType widest = widest_dtype(result.scalar_type());
  const GradientInPieces gradient(result, self(), widest);
  const Pieces pieces(self());
  const Tensor buffer = pieces.buffer(widest);
  pieces.for_runs([&](c10::ArrayRef<Piece> run) {
    const Tensor terms = buffer_view(run[0], buffer);
    write(run[0], terms);
    gradient.add(run[0], terms);
  });
  gradient.finish();
}

void Adjoint::expand_in_pieces(int64_t elements, const Tensor& result,
                               Tensor (*expand)(const Arguments&)) const {
  sum_in_pieces(self(), elements, result, [&](PartOf part_of) {
    Stack values = call.values().vec();
    replace_tensors(values, part_of);
    return expand(Arguments(call.op(), values));
  });
}

Narrowing Adjoint::narrowing() const {
  const OptionalDtype dtype = narrowing_dtype(call);
  return dtype ? Narrowing{to_dtype(*dtype), call.skips_nan()} : Narrowing{};
}

void Adjoint::add_other_parts(const Tensor& sums, at::IntArrayRef dims) {
  if (const Part* const part = Part::current())
    sums.copy_(dimwise::sum(part->gather(dims.vec(), sums), 0));
}

Results as_described(const Arguments& call, Results results) {
  const auto specs = meta_function_of(call.op())(call)->meta.results;
  results.resize(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    const at::ScalarType dtype = specs[i].dtype;
    results[i] = (at::isComplexType(dtype) ? results[i] : real_part(results[i])).to(dtype);
  }
  return results;
}

}  // namespace dimwise
