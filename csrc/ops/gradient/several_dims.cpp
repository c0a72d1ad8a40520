// `gradient` along two or three evenly spaced dims as one op, which a GPU uses. Autograd then has
// one node for them, whose kernel adds up their transposes as it makes them.
#include "glue/autograd/adjoint.h"

namespace dimwise::several_dims {
namespace {

constexpr int kMostDims = GradientAdjointsCall::kMostDims;
constexpr const char* kSteps[] = {"first_step", "second_step", "third_step"};
constexpr const char* kGrads[] = {"self", "second", "third"};
// The dims are in order, and `periodic` has a bit for each.
const std::string kArguments =
    "int[1] dim, int edge_order, int periodic, Scalar first_step, Scalar second_step, Scalar "
    "third_step=1";

bool is_periodic(const Arguments& call, size_t k) { return call.integer("periodic") >> k & 1; }

// The arguments with which _gradient_along or _gradient_adjoint takes the call's dim k.
Stack along_one(const Arguments& call, size_t k, const Tensor& values) {
  return {values,          call["dim"].toDimVector()[k], {},
          call[kSteps[k]], call["edge_order"],           is_periodic(call, k)};
}

// Has the op for one dim check each, and describe its result.
void describe_each(const Arguments& call, size_t count,
                   const std::function<void(const Call&, size_t)>& use) {
  const at::DimVector dims = call["dim"].toDimVector();
  TORCH_CHECK(dims.size() == count && dims == dims_of(call), call.name(), "(): needs ", count,
              " dims in order");
  const c10::OperatorHandle one = find_op("dimwise", "_gradient_along");
  for (size_t k = 0; k < count; ++k) {
    TORCH_CHECK(call.self().is_floating_point() && !call[kSteps[k]].isComplexDouble(), call.name(),
                "(): takes real floats");
    const Stack arguments = along_one(call, k, call.self());
    use(*meta_function_of(one)(Arguments(one, arguments)), k);
  }
}

class Slopes final : public Call {
 public:
  explicit Slopes(const Arguments& arguments)
      : Call("gradient", arguments.self()), call_(arguments) {
    along = arguments.reduced_dims(meta.self().dim());
    describe_each(arguments, arguments.traits().results.size(), [&](const Call& one, size_t /*k*/) {
      meta.results.push_back(one.meta.results[0]);
    });
  }

  static Results expand(const Arguments& call) {
    Results results;
    for (size_t k = 0; k < call.traits().results.size(); ++k)
      results.push_back(invoke("_gradient_along", along_one(call, k, call.self()))[0]);
    return results;
  }

  Results with_aten(const Arguments& arguments) const override { return expand(arguments); }

  void run(at::TensorList results) const override {
    describe_each(call_, results.size(), [&](const Call& one, size_t k) { one.run(results[k]); });
  }

 private:
  const Arguments& call_;
};

// Its tensors are the incoming gradients, one for each dim.
class SlopesAdjoint final : public Adjoint {
 public:
  explicit SlopesAdjoint(const Arguments& arguments) : Adjoint(arguments) {
    describe_each(arguments, meta.inputs.size(), [](const Call& /*one*/, size_t /*k*/) {});
    meta.add_result_like_self(self().scalar_type());
  }

  static Tensor expand(const Arguments& call) {
    Tensor sum;
    for (size_t k = 0; k < kMostDims; ++k) {
      if (const Tensor& grad = call.tensor(kGrads[k]); grad.defined())
        sum = plus(sum, invoke("_gradient_adjoint",
                               along_one(call, k, wide(grad).expand_as(call.self())))[0]);
    }
    return sum;
  }

  void run(at::TensorList results) const override {
    if (self().is_cpu()) return void(results[0].copy_(expand(call)));
    const auto plan_along = [&](const DimSet& dims) {
      Planner planner(self(), dims);
      for (size_t k = 1; k < meta.inputs.size(); ++k)
        planner.read(input_slot(int(k)), *meta.inputs[k]);
      planner.write(results);
      return Plan(planner.finish());
    };
    GradientAdjointsCall sums{to_dtype(self().scalar_type()),
                              int(call.integer("edge_order")),
                              {},
                              int(call.integer("periodic"))};
    Plan plan = plan_along(along);
    plan.along = {};  // in which the planner has joined neighbours
    for (const int64_t d : dims_of(call)) {
      sums.spacing[plan.along.rank()] = call.real(kSteps[plan.along.rank()]);
      plan.along.push(plan_along(DimSet().set(d)).along[0]);
    }
    Device(self()).run(sums, plan);
  }
};

ByArgument backward(const Record& call, const Results& grads) {
  // The adjoint op is given only the dims whose results have a gradient.
  Stack arguments{{}, {}, {}, {}, call["edge_order"], {}, 1, 1, 1};
  std::vector<int64_t> dims;
  int64_t periodic = 0;
  size_t last = 0;
  for (size_t k = 0; k < grads.size(); ++k) {
    if (!grads[k].defined()) continue;
    arguments[dims.size()] = grads[k], arguments[6 + dims.size()] = call[kSteps[k]];
    periodic |= int64_t{is_periodic(call, k)} << dims.size();
    dims.push_back(call["dim"].toDimVector()[k]);
    last = k;
  }
  if (dims.size() == 1)
    return {{"self", invoke("_gradient_adjoint", along_one(call, last, grads[last]))[0]}};
  arguments[3] = dims, arguments[5] = periodic;
  return {{"self", invoke("_gradient_adjoints", std::move(arguments))[0]}};
}

Results forward(const Record& call, const ByArgument& tangents) {
  Stack arguments = call.values().vec();
  arguments[0] = tangents["self"];
  return call_op(call.op(), std::move(arguments));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  Traits traits{.name = "_gradient_pair",
                .arguments = "Tensor self, " + kArguments,
                .extent = Extent::Stencil,
                .results = {"first", "second"},
                .is_private = true,
                .decomposition = Slopes::expand};
  define_op(library, traits, describe_as<Slopes>());
  traits.name = "_gradient_triple", traits.results.push_back("third");
  define_op(library, traits, describe_as<Slopes>());
  differentiate(library, {"_gradient_pair", "_gradient_triple"}, {backward, forward});
  define_adjoint<SlopesAdjoint>(
      library, "_gradient_adjoints",
      ("Tensor self, Tensor second, Tensor? third, " + kArguments).c_str());
}

}  // namespace dimwise::several_dims
