// Defines prod, which reduces each slice to its product, cumprod, which gives the running products
// along a dim, their forms that skip NaN, and their saving ops.
#include "ops/count/op.h"

#include "glue/call/arithmetic.h"
#include "glue/forms/library.h"
#include "glue/routing/conditions.h"
#include "ops/product/linearised.h"

namespace dimwise {
namespace {

class Product final : public ArithmeticReduction {
 public:
  explicit Product(const Arguments& arguments, Precision precision = Precision::Own)
      : ArithmeticReduction(arguments, 1) {
    add_arithmetic_result(summed_dtype(element_));
    if (precision != Precision::Saving) return;
    TORCH_CHECK(self().is_floating_point() && at::isFloatingType(element_), meta.op,
                "(): takes and gives only floats");
    for (const int k : {1, 2, 3, 4, 5}) add_statistic(k);
  }

  Results with_aten(const Arguments& arguments) const override {
    return with_aten_overload(arguments, "dim_int");
  }

 private:
  void launch(Plan& plan, Device& device) const override {
    if (is_logical_) return launch_count(CountCall::All, self(), plan, device);
    if (!statistics_.empty()) return device.run(FactorsCall{element(), skips_nan_, true}, plan);
    device.run(ProductCall{element(), meets_nan_to_skip()}, plan);
  }
};

class Cumprod : public ArithmeticScan {
 public:
  explicit Cumprod(const Arguments& arguments) : ArithmeticScan(arguments, 1) {}

 protected:
  void launch(Plan& plan, Device& device) const override {
    device.run(CumprodCall{element(), options()}, plan);
  }
};

Results cumprod_and_checkpoints(const Arguments& call) {
  const Line line(call, call.self().dim());
  const Tensor products = invoke(call.skips_nan() ? "nancumprod" : "cumprod",
                                 call.values().slice(0, call.position("skip_nan")).vec())[0];
  return as_described(
      call, {products, as_checkpoints(line, LinearisedCumprod::linearise(call, line).scale)});
}

// torch's scan also accumulates these dtypes in 64 bits, so it is as accurate, and may take the
// call where it is faster.
bool unless_an_exact_loop_is_faster(const Arguments& call) {
  const at::ScalarType dtype = call.self().scalar_type();
  const bool is_wide = dtype == at::kLong || dtype == at::kDouble;
  return !((is_wide || dtype == at::kFloat) && is_plain_scan_faster(call, is_wide));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op(library,
            {.name = "prod",
             .arguments = kArithmeticArguments,
             .extent = Extent::Reduce,
             .out_sets_dtype = true,
             .autocast = {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA},
             .routes = {{"prod prod.dim_int prod.int_out"}}},
            describe_as<Product>());
  define_op(library,
            {.name = "nanprod",
             .arguments = kArithmeticArguments,
             .extent = Extent::Reduce,
             .skips_nan = true,
             .out_sets_dtype = true},
            describe_as<Product>());
  // This saving op also gives the product of the finite nonzero factors, and counts the other
  // factors. See others.h.
  define_op(library,
            {.name = "_saving_prod",
             .arguments = kArithmeticArguments + ", bool skip_nan=False",
             .extent = Extent::Reduce,
             .results = {"product", "mantissa", "exponent", "zeros", "infinities", "nans"},
             .is_private = true},
            describe_as<Product>(Precision::Saving));

  define_op(library,
            {.name = "cumprod",
             .arguments = kArithmeticScanArguments,
             .extent = Extent::Scan,
             .out_sets_dtype = true,
             .in_place = InPlace::FromACopy,
             .autocast = {c10::DispatchKey::AutocastCUDA},
             .routes = {{"cumprod cumprod.out cumprod_", unless_an_exact_loop_is_faster}}},
            describe_as<Cumprod>());
  define_op(library,
            {.name = "nancumprod",
             .arguments = kArithmeticScanArguments,
             .extent = Extent::Scan,
             .skips_nan = true,
             .out_sets_dtype = true},
            describe_as<Cumprod>());
  define_op(library,
            {.name = "_saving_cumprod",
             .arguments = kArithmeticScanArguments + ", bool skip_nan=False",
             .extent = Extent::Adjoint,
             .results = {"result", "checkpoints"},
             .is_private = true,
             .decomposition = cumprod_and_checkpoints},
            describe_as<Checkpointed<Cumprod>>());
}

}  // namespace dimwise
