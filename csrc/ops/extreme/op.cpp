// Defines the minima and maxima, their indices, their running forms and their forms that skip NaN:
// checks the arguments, describes the results, and launches the calls in call.h.
#include "glue/call/functions.h"
#include "glue/call/reduction.h"
#include "glue/call/scan.h"
#include "glue/forms/library.h"
#include "glue/routing/conditions.h"

namespace dimwise {
namespace {

enum class Side : uint8_t { Min, Max };
enum class Gives : uint8_t { Value, Both, Index, ValueAndIndex };

class Extreme final : public Reduction {
 public:
  Extreme(const Arguments& arguments, Side side, Gives gives, Precision precision = Precision::Own)
      : Reduction(arguments),
        is_max_(side == Side::Max || arguments.flag("is_max")),
        gives_(gives) {
    TORCH_CHECK_TYPE(!self().is_complex() || gives == Gives::Value || !kHasFinerErrors, no_order());
    TORCH_CHECK_NOT_IMPLEMENTED(!self().is_complex(), no_order());
    check_weights_are_a_mask();
    if (empty_dim()) refuse_empty(arguments);

    if (gives != Gives::Index) add_result(element_);
    if (gives == Gives::Both) add_result(element_);
    if (gives_index()) add_result(at::kLong);
    if (gives == Gives::ValueAndIndex) aten_overload = "dim";
    meta.shared_outs_are_a_value_error = gives == Gives::Both;
    if (precision != Precision::Saving) return;
    TORCH_CHECK(self().is_floating_point() && !(skips_nan_ && weights_.defined()), meta.op,
                "(): takes floats, and either a mask or skip_nan");
    const at::ScalarType exact = at::promoteTypes(element_, at::kFloat);
    for (int k = 0; k <= int{gives == Gives::Both}; ++k)
      add_statistic(k, exact), add_statistic(TiesCall::kTies + k, exact);
  }

  void take_outs(at::TensorList outs) override {
    TORCH_CHECK(gives_ != Gives::Value || outs[0].scalar_type() == self().scalar_type(), meta.op,
                "(): Expected the dtype for input and out to match, but got ", self().scalar_type(),
                " for input's dtype and ", outs[0].scalar_type(), " for out's dtype.");
    Reduction::take_outs(outs);
  }

 private:
  std::string no_order() const {
    return c10::str(meta.op, "(): does not support complex input, since ", self().scalar_type(),
                    " numbers have no order");
  }

  void refuse_empty(const Arguments& arguments) const {
    if (!arguments.dims().value_or(at::DimVector()).empty())
      zero_numel_check_dims(meta.op, whole_sizes(), along);
    const std::string message = c10::str(
        meta.op,
        "(): Expected reduction dim to be specified for input.numel() == 0: cannot compute ",
        meta.op, " over an empty dimension as the operation has no identity.");
    TORCH_CHECK_INDEX(gives_ != Gives::Index, message);
    TORCH_CHECK(false, message);
  }

  bool gives_index() const { return gives_ == Gives::Index || gives_ == Gives::ValueAndIndex; }

  void read_elements(Planner& planner) const override {
    Reduction::read_elements(planner);
    if (!gives_index()) return;
    planner.number_elements(kPositions, c10::asIntArrayRefUnchecked(whole_sizes()));
  }

  void write(Planner& planner, at::TensorList results) const override {
    gives_ == Gives::ValueAndIndex ? planner.write({results[1], results[0]})
                                   : planner.write(results);
  }

  void launch(Plan& plan, Device& device) const override {
    const bool is_masked = weights_.defined();
    if (!statistics_.empty()) {
      return device.run(
          TiesCall{element(), is_max_, skips_nan_, false, is_masked, gives_ == Gives::Both}, plan);
    }
    if (!gives_index()) {
      return device.run(
          ExtremeCall{element(), is_max_, meets_nan_to_skip(), false, is_masked, identity()}, plan);
    }
    device.run(ArgExtremeCall{element(), is_max_, meets_nan_to_skip(),
                              gives_ == Gives::ValueAndIndex, is_masked},
               plan);
  }

  // The result for integers that are all masked, as the bits of an int64.
  int64_t identity() const {
    if (!is_integral(element_)) return 0;
    return is_max_ ? range_of(element_).first : range_of(element_).second;
  }

  bool is_max_;
  Gives gives_;
};

class Cumextreme final : public Scan {
 public:
  Cumextreme(const Arguments& arguments, Side side) : Scan(arguments), is_max_(side == Side::Max) {
    TORCH_CHECK_NOT_IMPLEMENTED(!self().is_complex(), meta.op, "(): input must be real, since ",
                                element_, " numbers have no order");
    meta.add_result_like_self(element_);
    meta.add_result_like_self(at::kLong);
  }

 private:
  void launch(Plan& plan, Device& device) const override {
    device.run(CumextremeCall{element(), is_max_, reverse_}, plan);
  }

  bool is_max_;
};

// max and min of a whole tensor. They are amax and amin, except that `out` may have any dtype that
// the result can be cast to.
template <Side S>
struct WholeExtreme {
  static constexpr const char* kName = S == Side::Max ? "max" : "min";

  static Tensor functional(const Tensor& self, bool keepdim) {
    return (S == Side::Max ? amax : amin)(self, {}, keepdim);
  }

  static Tensor& into(const Tensor& self, bool keepdim, Tensor& out) {
    check_out_castable(kName, out, self.scalar_type());
    const Tensor value = functional(self, keepdim).to(out.scalar_type());
    invoke(S == Side::Max ? "amax" : "amin", {value, {}, keepdim, {}, out}, "out");
    return out;
  }

  static void define(torch::Library& library, const char* binary) {
    const Traits& traits = declare({.name = kName, .extent = Extent::Reduce, .binary = binary});
    const std::string arguments = "(Tensor self, *, bool keepdim=False";
    define_composite<functional>(library, traits, kName + arguments + ") -> Tensor");
    define_composite<into>(library, traits,
                           c10::str(kName, ".out", arguments, ", Tensor(a!) out) -> Tensor(a!)"));
  }
};

// A condition for routing torch's op here. On long rows that fit the cache, torch's loop is faster,
// since ours finds both extremes.
bool unless_torch_is_faster(const Arguments& call) {
  constexpr int64_t kFewest = 1 << 17, kLongRowBytes = 128;
  const Tensor& self = call.self();
  return !torch_may_be_faster(self, kFewest) || at::isReducedFloatingType(self.scalar_type()) ||
         self.stride(-1) > 1 || self.size(-1) * self.element_size() < kLongRowBytes;
}

bool unless_a_plain_loop_is_faster(const Arguments& call) {
  return !is_plain_scan_faster(call, is_integral(call.self().scalar_type()));
}

// `name` is "min" or "max".
void define_extremes(torch::Library& library, const std::string& name, Side side) {
  const std::string value = "a" + name, index = "arg" + name, both = name + ".dim",
                    running = "cum" + name;
  define_op<Extreme>(
      library,
      {.name = value,
       .arguments = kMaskedArguments,
       .extent = Extent::Reduce,
       .broadcasts = {"weights"},
       .routes = {{.aten = value + " " + value + ".out", .agrees = unless_torch_is_faster},
                  {.aten = name + " " + name + ".unary_out",
                   .agrees = unless_torch_is_faster,
                   .name = name}}},
      side, Gives::Value);
  define_op<Extreme>(library,
                     {.name = index,
                      .arguments = kMaskedArguments,
                      .extent = Extent::Reduce,
                      .broadcasts = {"weights"},
                      .routes = {{index + " " + index + ".out", if_not_bool}}},
                     side, Gives::Index);
  Traits skipping{.name = "nan" + name,
                  .arguments = kReductionArguments,
                  .extent = Extent::Reduce,
                  .skips_nan = true};
  define_op<Extreme>(library, skipping, side, Gives::Value);
  skipping.name = "nan" + index;
  define_op<Extreme>(library, skipping, side, Gives::Index);
  define_op<Extreme>(library,
                     {.name = both,
                      .arguments = "Tensor self, int[1] dim, bool keepdim=False",
                      .extent = Extent::Reduce,
                      .results = {"values", "indices"},
                      .routes = {{.aten = both + " " + both + "_" + name}}},
                     side, Gives::ValueAndIndex);
  define_op<Cumextreme>(library,
                        {.name = running,
                         .arguments = kScanArguments,
                         .extent = Extent::Scan,
                         .results = {"values", "indices"},
                         .routes = {{.aten = running + " " + running + ".out",
                                     .agrees = unless_a_plain_loop_is_faster}}},
                        side);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_extremes(library, "min", Side::Min);
  define_extremes(library, "max", Side::Max);
  WholeExtreme<Side::Min>::define(library, "minimum");
  WholeExtreme<Side::Max>::define(library, "maximum");
  define_op<Extreme>(library,
                     {.name = "aminmax",
                      .arguments = "Tensor self, *, int[1]? dim=None, bool keepdim=False",
                      .extent = Extent::Reduce,
                      .results = {"min", "max"},
                      .routes = {{"aminmax aminmax.out"}}},
                     Side::Min, Gives::Both);

  // The saving ops also give each extreme again, and its number of ties, in at least float32.
  define_op<Extreme>(library,
                     {.name = "_saving_extreme",
                      .arguments = kMaskedArguments + ", bool is_max=False, bool skip_nan=False",
                      .extent = Extent::Reduce,
                      .results = {"value", "extreme", "ties"},
                      .broadcasts = {"weights"}},
                     Side::Min, Gives::Value, Precision::Saving);
  define_op<Extreme>(library,
                     {.name = "_saving_aminmax",
                      .arguments = kReductionArguments,
                      .extent = Extent::Reduce,
                      .results = {"min", "max", "low", "low_ties", "high", "high_ties"}},
                     Side::Min, Gives::Both, Precision::Saving);
}

}  // namespace dimwise
