// Defines `gradient`, which takes values and a spacing for each dim, and gives a tensor of
// derivatives for each dim. It is a composite that calls a private op for each dim, or on a GPU one
// for several dims at once.
#include <ATen/ops/gradient.h>
#include <ATen/ops/result_type.h>

#include <numeric>

#include "glue/call/device.h"
#include "glue/call/functions.h"
#include "glue/call/planner.h"
#include "glue/forms/library.h"
#include "glue/forms/variants.h"
#include "glue/routing/conditions.h"
#include "ops/gradient/several_dims.h"

namespace dimwise {
namespace {

using ScalarList = at::ArrayRef<at::Scalar>;
using Flags = std::optional<c10::List<bool>>;
using OptionalTensorList = c10::List<OptionalTensor>;

struct Spacing {
  Tensor coordinates;
  at::Scalar step = 1;
};

void check_input(const Tensor& self, int64_t edge_order) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      self.scalar_type() != at::kByte,
      "gradient(): torch.gradient does not support uint8 input. Cast it to a signed dtype");
  TORCH_CHECK_NOT_IMPLEMENTED(self.scalar_type() != at::kBool,
                              "gradient(): input cannot be bool. Cast it to a signed dtype");
  TORCH_CHECK_NOT_IMPLEMENTED(self.layout() == at::kStrided,
                              "gradient(): there is no sparse form of it; use .to_dense()");
  TORCH_CHECK(edge_order == 1 || edge_order == 2,
              "gradient(): torch.gradient only supports edge_order=1 and edge_order=2. Got ",
              edge_order);
}

// The private op for the derivative along one dim, or for its transpose. The coordinates are 1-D,
// except under vmap, where they have all of self's dims.
class Slope final : public Call {
 public:
  Slope(const Tensor& self, int64_t dim, const Tensor& coordinates, at::Scalar step,
        int64_t edge_order, bool is_periodic, bool adjoint = false)
      : Call("gradient", self),
        dim_(meta.maybe_wrap_dim(dim)),
        edge_order_(is_periodic ? 1 : edge_order),
        coordinates_(coordinates),
        step_(std::move(step)),
        is_periodic_(is_periodic),
        adjoint_(adjoint) {
    check_input(self, edge_order);
    TORCH_CHECK_INDEX(self.dim() > 0, "gradient(): dim is ", dim, ", but input has no dims");
    along.set(dim_);
    const c10::SymInt length = self.sym_size(dim_);
    TORCH_SYM_CHECK(length.sym_gt(edge_order_),
                    "gradient(): torch.gradient expected each dimension size to be at least "
                    "edge_order+1, but dim ",
                    dim_, " has size ", length, " and edge_order is ", edge_order_);
    if (!coordinates.defined()) {
      meta.add_result_like_self(floating_dtype(at::result_type(self, step_)));
      return;
    }
    TORCH_CHECK_VALUE(!is_periodic, "gradient(): dim ", dim_,
                      " is periodic, so its spacing must be one step, not coordinates");
    if (coordinates.dim() == 1) {
      meta.add_input("spacing", coordinates);
    } else {
      meta.add_broadcast_input("spacing", coordinates, self.sym_sizes(), "input's shape");
    }
    TORCH_CHECK(coordinates.scalar_type() != at::kBool,
                "gradient(): the coordinates in spacing must be numbers, not Bool");
    const c10::SymInt count = coordinates.sym_size(coordinates.dim() == 1 ? 0 : dim_ - self.dim());
    TORCH_SYM_CHECK(count.sym_eq(length), "gradient(): spacing has ", count,
                    " coordinates for dim ", dim_, ", which has ", length,
                    " values; it needs one for each");
    meta.add_result_like_self(
        promoted(self.scalar_type(), floating_dtype(coordinates.scalar_type())));
  }

  Slope(const Arguments& arguments, bool adjoint)
      : Slope(arguments.self(), arguments.integer("dim"), arguments.tensor("coordinates"),
              arguments["spacing"].toScalar(), arguments.integer("edge_order"),
              arguments.flag("periodic"), adjoint) {}

  void run(at::TensorList results) const override {
    Planner planner(meta.self(), dim_);
    planner.write(results);
    if (coordinates_.defined()) {
      coordinates_.dim() == 1 ? planner.read_along(GradientCall::kCoordinates, coordinates_)
                              : planner.read(GradientCall::kCoordinates, coordinates_);
    }
    // A periodic central difference is antisymmetric, so its transpose is the same op with the step
    // negated.
    const c10::complex<double> step =
        step_.toComplexDouble() * (is_periodic_ && adjoint_ ? -1.0 : 1.0);
    const GradientCall call{to_dtype(element_dtype(results[0])),
                            {step.real(), step.imag()},
                            int(edge_order_),
                            adjoint_ && !is_periodic_,
                            is_periodic_};
    Device(meta.self()).run(call, planner.finish());
  }

  Results with_aten(const Arguments& /*arguments*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(
        !is_periodic_,
        "gradient(): dimwise has no kernels for this tensor, and torch has no argument 'periodic'");
    const at::IntArrayRef dims(dim_);
    return {coordinates_.defined()
                ? at::gradient(meta.self(), at::TensorList(coordinates_), dims, edge_order_)[0]
                : at::gradient(meta.self(), step_, dims, edge_order_)[0]};
  }

  Tensor aligned(std::string_view /*argument*/, const Tensor& tensor) const override {
    return tensor.dim() == 1 ? lying_along(tensor, dim_, meta.self().dim()) : tensor;
  }

  // Adds this dim to those that share a launch, and returns false if it cannot join them.
  bool join(EvenDims& together) const {
    const Tensor& self = meta.self();
    if (self.is_cpu() || !self.is_floating_point() || coordinates_.defined() || step_.isComplex() ||
        step_.isSymbolic() || together.dims.size() == EvenDims::kMost)
      return false;
    together.add(dim_, step_.toDouble(), is_periodic_);
    together.edge_order = std::max(together.edge_order, edge_order_);
    return true;
  }
  int64_t dim() const { return dim_; }

  Tensor dispatch() const {
    return gradient_along(meta.self(), dim_, coordinates_, step_, edge_order_, is_periodic_);
  }

 private:
  // Chooses the dtype in which the kernel reads the input. Integers must be subtracted before they
  // are rounded, and a wide result must not be rounded to a narrow input's precision on the way.
  at::ScalarType element_dtype(const Tensor& result) const {
    const at::ScalarType own = meta.self().scalar_type(), computed = meta.results[0].dtype;
    if (is_integral(own) && at::isComplexType(computed)) return at::kComplexDouble;
    if (own == at::kLong || own == at::kUInt64) return own;
    if (is_integral(own)) {  // float32 holds 16-bit integers exactly, and float64 32-bit ones.
      return c10::elementSize(own) <= 2 && result.scalar_type() == at::kFloat ? at::kFloat
                                                                              : at::kDouble;
    }
    return at::promoteTypes(computed, c10::toRealValueType(result.scalar_type()));
  }

  int64_t dim_, edge_order_;
  const Tensor& coordinates_;
  at::Scalar step_;
  bool is_periodic_, adjoint_;
};

std::vector<Spacing> spacings_of(const OptionalScalar& step, size_t count) {
  return std::vector<Spacing>(count, {Tensor(), step.value_or(1)});
}
std::vector<Spacing> spacings_of(ScalarList steps, size_t /*count*/) {
  std::vector<Spacing> spacings;
  for (const at::Scalar& step : steps) spacings.push_back({Tensor(), step});
  return spacings;
}
Spacing at_coordinates(const Tensor& coordinates) {
  TORCH_CHECK(coordinates.dim() == 1,
              "gradient(): torch.gradient expected each element of spacing to have one dimension, "
              "but got an element with ",
              coordinates.dim(), " dimensions!");
  return {coordinates};
}
std::vector<Spacing> spacings_of(at::TensorList coordinates, size_t /*count*/) {
  std::vector<Spacing> spacings;
  for (const Tensor& along_dim : coordinates) spacings.push_back(at_coordinates(along_dim));
  return spacings;
}
// Each dim uses its coordinates, or its step if the coordinates are None.
std::vector<Spacing> spacings_of(const OptionalTensorList& coordinates, ScalarList steps,
                                 size_t count) {
  TORCH_CHECK(coordinates.size() == steps.size(), "gradient(): coordinates has ",
              coordinates.size(), " entries, but spacing has ", steps.size());
  std::vector<Spacing> spacings = spacings_of(steps, count);
  for (size_t i = 0; i < spacings.size(); ++i) {
    if (const OptionalTensor along_dim = coordinates[i]) spacings[i] = at_coordinates(*along_dim);
  }
  return spacings;
}

// A whole call of `gradient`. Every dim is checked before any is computed.
struct Gradient {
  Meta meta;
  std::vector<Spacing> spacings;
  std::vector<Slope> slopes;

  template <class... Given>
  Gradient(const Tensor& self, Dims dim, int64_t edge_order, const Flags& periodic,
           const Given&... spacing)
      : meta("gradient", self) {
    check_input(self, edge_order);
    at::DimVector dims(self.dim());
    std::iota(dims.begin(), dims.end(), 0);
    if (dim.has_value()) dims = at::DimVector(*dim);
    spacings = spacings_of(spacing..., dims.size());
    TORCH_CHECK(spacings.size() == dims.size(),
                "gradient(): torch.gradient expected spacing to be unspecified, a scalar or a list "
                "with one entry for each of the ",
                dims.size(), " dims, but got a list of length ", spacings.size());
    TORCH_CHECK(!periodic || periodic->size() == 1 || periodic->size() == dims.size(),
                "gradient(): periodic must be a bool, or have one for each of the ", dims.size(),
                " dims, but has ", periodic->size());
    dim_list_to_bitset(meta.op, dims, self.dim());
    for (size_t i = 0; i < dims.size(); ++i) {
      const auto& [coordinates, step] = spacings[i];
      const bool is_periodic = periodic && periodic->get(i % periodic->size());
      const Meta& part =
          slopes.emplace_back(self, dims[i], coordinates, step, edge_order, is_periodic).meta;
      meta.inputs.append(part.inputs.begin() + 1, part.inputs.end());
      meta.results.push_back(part.results[0]);
    }
  }

  Results dispatch() const {
    Results results(slopes.size());
    for_launches([&](size_t i) { results[i] = slopes[i].dispatch(); },
                 [&](const EvenDims& dims, c10::ArrayRef<size_t> places) {
                   const Results found = dims.slopes(meta.self());
                   for (size_t k = 0; k < places.size(); ++k) results[places[k]] = found[k];
                 });
    return results;
  }

  void run(at::TensorList results) const {
    const auto alone = [&](size_t i) { slopes[i].run(results[i]); };
    for_launches(alone, [&](const EvenDims& dims, c10::ArrayRef<size_t> places) {
      const auto converts = [&](size_t i) { return results[i].dtype() != meta.self().dtype(); };
      if (std::ranges::any_of(places, converts)) return void(std::ranges::for_each(places, alone));
      Results own;
      for (const size_t i : places) own.push_back(results[i]);
      dims.write_slopes(meta.self(), own);
    });
  }

 private:
  // Calls together(dims, places) on the slopes that can share a launch, and alone(i) on the others.
  template <class Alone, class Together>
  void for_launches(const Alone& alone, const Together& together) const {
    std::vector<size_t> order(slopes.size()), places;
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t i) { return slopes[i].dim(); });
    EvenDims dims{};
    for (const size_t i : order) slopes[i].join(dims) ? places.push_back(i) : alone(i);
    if (places.size() == 1) alone(places[0]);
    if (places.size() > 1) together(dims, places);
  }
};

// The condition for routing torch.gradient here. A composite has no meta function that could refuse
// a call, so this makes the same checks and raises the same errors.
bool if_a_valid_gradient(const Arguments& arguments) {
  const std::optional<at::DimVector> dims = arguments.dims();
  const auto check = [&](const auto& spacing) {
    const Gradient checked(arguments.self(), dims ? Dims(*dims) : Dims(),
                           arguments.integer("edge_order"), {}, spacing);
  };
  const c10::IValue& spacing = arguments["spacing"];
  if (spacing.isTensorList()) {
    check(spacing.toTensorVector());
  } else if (spacing.isList()) {
    check(spacing.to<std::vector<at::Scalar>>());
  } else {
    check(spacing.toOptional<at::Scalar>());
  }
  return if_channels_first(arguments);
}

template <class... Given>
struct Forms {
  static std::vector<Tensor> functional(const Tensor& self, Given... spacing, Dims dim,
                                        int64_t edge_order, const Flags& periodic) {
    const Results results = Gradient(self, dim, edge_order, periodic, spacing...).dispatch();
    return {results.begin(), results.end()};
  }

  static void into(const Tensor& self, Given... spacing, Dims dim, int64_t edge_order,
                   const Flags& periodic, at::TensorList outs) {
    const Gradient call(self, dim, edge_order, periodic, spacing...);
    TORCH_CHECK(outs.size() == call.slopes.size(),
                "gradient(): out must have one tensor for each of the ", call.slopes.size(),
                " dims, but has ", outs.size());
    if (outs.empty()) return;
    for (size_t i = 0; i < outs.size(); ++i) {
      check_out_castable("gradient", outs[i], call.meta.results[i].dtype);
    }
    const auto impl = [&](at::TensorList results) { call.run(results); };
    compute_into(call.meta, outs, impl, [&] { return call.dispatch(); });
  }

  static void define(torch::Library& library, const std::string& name, const std::string& out_name,
                     const std::string& spacing, const char* aten = "") {
    const Traits& traits = declare({.name = name,
                                    .extent = Extent::Stencil,
                                    .empty_dim_means_no_dims = true,
                                    .numbers = {"spacing"},
                                    .routes = {{aten, if_a_valid_gradient}}});
    const std::string arguments = "(Tensor self, *, " + spacing +
                                  ", int[1]? dim=None, int edge_order=1, bool[]? periodic=None";
    define_composite<functional>(library, traits, name + arguments + ") -> Tensor[]");
    define_composite<into>(library, traits, out_name + arguments + ", Tensor(a!)[] out) -> ()");
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const std::string arguments =
      "Tensor self, int dim, Tensor? coordinates, Scalar spacing, int edge_order, bool "
      "periodic=False";
  for (const bool adjoint : {false, true}) {
    define_op<Slope>(library,
                     {.name = adjoint ? "_gradient_adjoint" : "_gradient_along",
                      .arguments = arguments,
                      .extent = Extent::Stencil},
                     adjoint);
  }
  Forms<const OptionalScalar&>::define(library, "gradient", "gradient.out", "Scalar? spacing=None",
                                       "gradient.scalarint gradient.scalararray gradient.array");
  Forms<at::TensorList>::define(library, "gradient.coordinates", "gradient.coordinates_out",
                                "Tensor[] spacing", "gradient.tensorarrayint gradient.tensorarray");
  Forms<ScalarList>::define(library, "gradient.steps", "gradient.steps_out", "Scalar[] spacing",
                            "gradient.scalarrayint gradient.scalarrayarray");
  Forms<const OptionalTensorList&, ScalarList>::define(
      library, "gradient.mixed", "gradient.mixed_out", "Tensor?[] coordinates, Scalar[] spacing");
}

}  // namespace dimwise
