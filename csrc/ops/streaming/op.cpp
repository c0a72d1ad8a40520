// Defines the private ops behind dimwise.Moments. Each takes a stored state, in the format that
// call.h describes. Two add a batch of data or another state to it, and one gives its statistics.
#include "glue/call/reduction.h"
#include "glue/forms/library.h"
#include "glue/forms/variants.h"

namespace dimwise::streaming {
namespace {

// Checks `state`, adds it to the call's inputs, and adds a result of its shape. Returns its order.
int add_state(Meta& meta, const Tensor& state, at::SymIntArrayRef shape) {
  meta.add_input("state", state);
  const int64_t words = state.dim() > 0 ? state.sym_size(0).guard_int(__FILE__, __LINE__) : 0;
  const int order = words == PoolCall::words_for(2) ? 2 : 4;
  TORCH_CHECK(state.scalar_type() == at::kDouble && words == PoolCall::words_for(order), meta.op,
              "(): state is not that of a Moments");
  const auto message = [&] {
    return c10::str(meta.op, "(): holds statistics of shape ", state.sym_sizes().slice(1),
                    ", but is given some of shape ", shape);
  };
  TORCH_CHECK(state.dim() == std::ssize(shape) + 1, message());
  for (int64_t d = 1; d < state.dim(); ++d)
    TORCH_SYM_CHECK(state.sym_size(d).sym_eq(shape[d - 1]), message());
  meta.results.push_back({at::SymDimVector(state.sym_sizes()), at::kDouble});
  if (is_readable(state) && state.is_contiguous() && !state.is_neg())
    meta.updatable = state.unsafeGetTensorImpl();
  return order;
}

// Merges `more`, which must be contiguous, with `state` into `result`, which may be `state`.
void pool(const PoolCall& call, const Tensor& state, const Tensor& more, const Tensor& result) {
  const Tensor own = state.resolve_neg().contiguous();
  const int64_t words = PoolCall::words_for(call.order), slices = own.numel() / words;
  const bool is_stored = call.more == PoolCall::More::Stored;
  Plan plan;
  plan.kept.push({slices, {}}), plan.along.push({words, {}});
  const auto place = [&](Slot slot, const Tensor& tensor, bool has_adjacent_slices) {
    plan.operands[slot] = operand_of(tensor, tensor.const_data_ptr());
    plan.kept[0].stride.of[slot] = has_adjacent_slices ? 1 : tensor.size(-1);
    plan.along[0].stride.of[slot] = has_adjacent_slices ? slices : 1;
  };
  place(kInput, own, true), place(PoolCall::kMore, more, is_stored), place(kResult, result, true);
  Device(own).run(call, plan);
}

class AddToMoments final : public Reduction {
 public:
  explicit AddToMoments(const Arguments& arguments)
      : Reduction(arguments), state_(arguments.tensor("state")) {
    meta.op = "Moments.update";
    TORCH_CHECK(!self().is_complex(), meta.op, "(): takes no complex tensor");
    widen_for(self().scalar_type());
    order_ = add_state(meta, state_, shape_from_dim_mask(self().sym_sizes(), along, false));
  }

  void run(at::TensorList results) const override {
    at::SymDimVector sizes = shape_from_dim_mask(self().sym_sizes(), along, true);
    sizes.emplace_back(words_in_a_state());
    const Tensor batch = allocate({sizes, at::kLong}, self());
    summarise(batch);
    const auto more =
        element_ == at::kDouble ? PoolCall::More::OfDoubles : PoolCall::More::OfFloats;
    pool({order_, more}, state_, batch, results[0]);
  }

 private:
  void launch(Plan& plan, Device& device) const override {
    if (order_ == 4) return device.run(HigherMomentCall{element(), order_, true, skips_nan_}, plan);
    device.run(VarianceCall{.dtype = element(), .skips_nan = skips_nan_}, plan);
  }

  const Tensor& state_;
  int order_;
};

class MergeMoments final : public Call {
 public:
  explicit MergeMoments(const Arguments& arguments)
      : Call("Moments.merge", arguments.self()), state_(arguments.tensor("state")) {
    const Tensor& more = meta.self();
    TORCH_CHECK(more.dim() > 0 && more.scalar_type() == at::kDouble, meta.op,
                "(): input is not the state of a Moments");
    order_ = add_state(meta, state_, more.sym_sizes().slice(1));
    TORCH_CHECK(more.sym_size(0) == state_.sym_size(0), meta.op, "(): the orders differ");
  }

  void run(at::TensorList results) const override {
    pool({order_, PoolCall::More::Stored}, state_, meta.self().resolve_neg().contiguous(),
         results[0]);
  }

 private:
  const Tensor& state_;
  int order_;
};

class ReadMoments final : public Call {
 public:
  explicit ReadMoments(const Arguments& arguments)
      : Call("Moments", arguments.self()),
        call_{Statistic(arguments.integer("statistic")), arguments.real("correction")} {
    const Tensor& state = meta.self();
    TORCH_CHECK(state.dim() > 0 && state.scalar_type() == at::kDouble &&
                    state.sym_size(0) >= PoolCall::words_for(2),
                meta.op, "(): input is not the state of a Moments");
    const Statistic statistic = call_.statistic;
    TORCH_CHECK_VALUE(
        statistic == Statistic::Mean || statistic == Statistic::Var || statistic == Statistic::Std,
        meta.op, "(): has no statistic ", arguments.integer("statistic"));
    meta.results.push_back({at::SymDimVector(state.sym_sizes().slice(1)), at::kDouble});
  }

  void run(at::TensorList results) const override {
    const Tensor state = meta.self().resolve_neg().contiguous();
    Plan plan;
    plan.kept.push({results[0].numel(), {}});
    plan.operands[kInput] = operand_of(state, state.const_data_ptr());
    plan.operands[kResult] = operand_of(results[0], results[0].mutable_data_ptr());
    Device(state).run(call_, plan);
  }

 private:
  ReadPoolCall call_;
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  const auto define = [&](const char* name, const char* arguments, const Describe& describe) {
    define_op(library,
              {.name = name,
               .arguments = arguments,
               .extent = Extent::Stream,
               .empty_dim_means_no_dims = true,
               .unbatched = {"self", "state"}},
              describe);
    library.impl(name, c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  };
  define("_add_to_moments", "Tensor self, Tensor state, int[1] dim, bool skip_nan",
         describe_as<AddToMoments>());
  define("_merge_moments", "Tensor self, Tensor state", describe_as<MergeMoments>());
  define("_read_moments", "Tensor self, int statistic, float correction",
         describe_as<ReadMoments>());
}

}  // namespace dimwise::streaming
