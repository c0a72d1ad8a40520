// Defines logsumexp and logcumsumexp, and the private ops that their derivatives use: checks the
// arguments, describes the results, and launches the calls in call.h.
#include "glue/autograd/checkpoints.h"
#include "glue/call/reduction.h"
#include "glue/call/scan.h"
#include "glue/forms/library.h"
#include "glue/routing/conditions.h"

namespace dimwise {
namespace {

class LogSumExp final : public Reduction {
 public:
  LogSumExp(const Arguments& arguments, Precision precision) : Reduction(arguments) {
    check_weights_are_a_mask();
    const at::ScalarType dtype = floating_dtype(element_);
    widen_for(element_);
    widen_for(dtype);
    const bool is_private = precision == Precision::Unrounded;
    add_result(is_private && !arguments.flag("rounds") ? widest_dtype(dtype) : dtype);
    if (is_private) add_result(at::kDouble), add_result(widest_dtype(dtype));
  }

  Results with_aten(const Arguments& arguments) const override {
    Stack all_dims = arguments.values().vec();
    all_dims[arguments.position("dim")] = at::IntArrayRef(dims_in(along, self().dim()));
    return Arguments(arguments.op(), all_dims).call_aten(meta.op);
  }

  void take_outs(at::TensorList outs) override { widen_for_outs(outs); }

 private:
  void launch(Plan& plan, Device& device) const override {
    device.run(LogSumExpCall{element(), weights_.defined()}, plan);
  }
};

class Logcumsumexp : public Scan {
 public:
  explicit Logcumsumexp(const Arguments& arguments) : Scan(arguments) {
    element_ = floating_dtype(element_);
    meta.add_result_like_self(element_);
  }

 protected:
  void launch(Plan& plan, Device& device) const override {
    device.run(LogcumsumexpCall{element(), options()}, plan);
  }
};

class Shares final : public Scan {
 public:
  explicit Shares(const Arguments& arguments) : Scan(arguments) {
    element_ = widest_dtype(element_);
    meta.add_result_like_self(element_);
    meta.add_result_like_self(element_);
  }

 private:
  void launch(Plan& plan, Device& device) const override {
    device.run(SharesCall{element()}, plan);
  }
};

// The decomposition of _saving_logcumsumexp. A checkpoint is the pair (lead, rest), which stands
// for the sum exp(lead) (1 + rest) of the earlier steps.
Results logcumsumexp_and_checkpoints(const Arguments& call) {
  const Line line(call, call.self().dim());
  const Tensor before = dimwise::logcumsumexp(wide(call.self()), line.dim, line.reverse, true);
  const Tensor lead = real_part(before), rest = replaced(before - lead, lead.isinf(), 0).expm1();
  return as_described(call, {invoke("logcumsumexp", call.values().vec())[0],
                             as_checkpoints(line, {lead.to(rest.scalar_type()), rest})});
}

bool if_dims_are_given(const Arguments& call) {
  return !call.dims().value_or(at::DimVector()).empty();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const Traits logsumexp{.name = "logsumexp",
                         .arguments = kMaskedArguments,
                         .extent = Extent::Reduce,
                         .broadcasts = {"weights"},
                         .autocast = {c10::DispatchKey::AutocastCUDA},
                         .routes = {{"logsumexp logsumexp.out", if_dims_are_given}}};
  define_op<LogSumExp>(library, logsumexp, Precision::Own);
  // Gives the result, in float64 unless `rounds` is set, and also its two parts, lead and excess.
  define_op<LogSumExp>(
      library,
      private_form(logsumexp, "_logsumexp", ", bool rounds=False", {"result", "lead", "excess"}),
      Precision::Unrounded);

  const Traits running{.name = "logcumsumexp",
                       .arguments = kScanArguments + ", bool exclusive=False",
                       .extent = Extent::Scan,
                       .routes = {{"logcumsumexp logcumsumexp.out", if_inexact}}};
  define_op<Logcumsumexp>(library, running);
  define_checkpointed<Logcumsumexp, 2>(library, running, "_saving_logcumsumexp", "",
                                       logcumsumexp_and_checkpoints);
  define_op<Shares>(library, {.name = "_shares",
                              .arguments = kScanArguments,
                              .extent = Extent::Scan,
                              .results = {"own", "earlier"}});
}

}  // namespace dimwise
