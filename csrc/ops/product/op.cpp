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
      : ArithmeticReduction(arguments, 1, "dim_int") {
    add_arithmetic_result(summed_dtype(element_));
    if (precision != Precision::Saving) return;
    TORCH_CHECK(self().is_floating_point() && at::isFloatingType(element_), meta.op,
                "(): takes and gives only floats");
    for (const int k : {1, 2, 3, 4, 5}) add_statistic(k);
  }

 private:
  void launch(Plan& plan, Device& device) const override {
    if (is_logical_) return launch_count(CountCall::All, self(), plan, device);
    if (!statistics_.empty()) return device.run(FactorsCall{element(), skips_nan_, true}, plan);
    device.run(ProductCall{element(), meets_nan_to_skip()}, plan);
  }
};

using Cumprod = Cumulative<CumprodCall, 1>;

Results cumprod_and_checkpoints(const Arguments& call) {
  const Line line(call, call.self().dim());
  const Tensor products = call.pass_to(call.skips_nan() ? "nancumprod" : "cumprod")[0];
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
  const Traits prod{.name = "prod",
                    .arguments = kArithmeticArguments,
                    .extent = Extent::Reduce,
                    .out_sets_dtype = true,
                    .autocast = {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA},
                    .routes = {{"prod prod.dim_int prod.int_out"}}};
  define_op<Product>(library, prod);
  define_op<Product>(library, skipping_nan(prod));
  // This saving op also gives the product of the finite nonzero factors, and counts the other
  // factors. See others.h.
  define_op<Product>(
      library,
      private_form(prod, "_saving_prod", ", bool skip_nan=False",
                   {"product", "mantissa", "exponent", "zeros", "infinities", "nans"}),
      Precision::Saving);

  const Traits cumprod{
      .name = "cumprod",
      .arguments = kArithmeticScanArguments,
      .extent = Extent::Scan,
      .out_sets_dtype = true,
      .in_place = InPlace::FromACopy,
      .autocast = {c10::DispatchKey::AutocastCUDA},
      .routes = {{"cumprod cumprod.out cumprod_", unless_an_exact_loop_is_faster}}};
  define_op<Cumprod>(library, cumprod);
  define_op<Cumprod>(library, skipping_nan(cumprod));
  define_checkpointed<Cumprod>(library, cumprod, "_saving_cumprod", ", bool skip_nan=False",
                               cumprod_and_checkpoints);
}

}  // namespace dimwise
