// The glue for a scan's derivative in one kernel, which core/scan_adjoint.h describes.
//
// On a GPU, a scan that records a derivative calls a saving op in its place. That op has the same
// kernel, and gives the checkpoints as a second result, which backward passes to the adjoint op.
#pragma once

#include "core/scan_adjoint.h"
#include "glue/autograd/adjoint.h"
#include "glue/autograd/scans.h"

namespace dimwise {

// Whether a scan of x is differentiated by one kernel. The CPU works in pieces instead, and so does
// a shard, which must exchange states with the other shards.
inline bool has_fused_adjoint(const Tensor& x) {
  return !x.is_cpu() && !Part::current() && !is_integral(x.scalar_type());
}

// Whether the gradient of a scan's first argument will need checkpoints.
bool needs_checkpoints(const Arguments& call);

// Returns the checkpoints that the call saved, or an undefined tensor if it saved none.
inline Tensor checkpoints_of(const Record& call) {
  return call.results.size() > 1 ? call.results[1] : Tensor();
}
// Gives `formula` to some scans and to their saving op. For a call to which `applies` says yes,
// that op is called in the scan's place.
void differentiate_scans(torch::Library& library, Names ops, Formula formula, const char* saving_op,
                         bool (*applies)(const Arguments&) = needs_checkpoints);

// Describes the checkpoints of a scan, each of which holds `numbers` values. They have the shape of
// the scan's `result` except along `dim`, which is their slowest dim in memory.
ResultSpec describe_checkpoints(const ResultSpec& result, int64_t dim, int numbers);
// Builds the checkpoints in a decomposition. Each tensor of `numbers` holds one of a checkpoint's
// values before every step, and this keeps every kCheckpointSteps-th step.
Tensor as_checkpoints(const Line& line, at::TensorList numbers);

// The saving op of the scan `Kind`, whose checkpoints each hold `Numbers` values.
template <class Kind, int Numbers = 1>
class Checkpointed final : public Kind {
 public:
  explicit Checkpointed(const Arguments& arguments) : Kind(arguments) {
    Meta& own = this->meta;
    TORCH_CHECK(own.self().dim() > 0 && !is_integral(own.results[0].dtype), own.op,
                "(): needs a dim, and a floating or complex result");
    own.results.push_back(describe_checkpoints(own.results[0], this->dim_, Numbers));
  }

  // On a GPU, the first result may be left undefined.
  void run(at::TensorList results) const override {
    if (this->self().is_cpu()) {
      const Results composed = this->arguments_.traits().decomposition(this->arguments_);
      for (size_t i = 0; i < results.size(); ++i) results[i].copy_(composed[i]);
      return;
    }
    checkpoints_ = results[1];
    // The kernel does not write the padding of a short line's checkpoints.
    if (this->self().size(this->dim_) <= kCheckpointSteps) checkpoints_.zero_();
    if (this->self().numel() > 0) this->take_in(Phase::Whole, results);
  }

 private:
  void write(Planner& planner, at::TensorList results) const override {
    const Tensor first = checkpoints_.narrow(this->dim_, 0, 1);
    planner.write({results[0].defined() ? results[0] : first, first});
  }
  // Checkpoints are in the order of the scan, so their stride is set after any reversal.
  void launch(Plan& plan, Device& device) const override {
    if (plan.operands[kResult].data == plan.operands[kSavedCheckpoints].data)
      plan.operands[kResult] = {};
    plan.along[0].stride.of[kSavedCheckpoints] = checkpoints_.stride(this->dim_);
    Kind::launch(plan, device);
  }

  mutable Tensor checkpoints_;
};

// Defines the saving op of a scan, as a private_form() of it.
template <class Kind, int Numbers = 1>
void define_checkpointed(torch::Library& library, Traits scan, const char* name,
                         const char* more_arguments, Expansion decomposition) {
  scan.extent = Extent::Adjoint;
  define_op<Checkpointed<Kind, Numbers>>(
      library, private_form(scan, name, more_arguments, {"result", "checkpoints"}, decomposition));
}

// The tensors of a scan's adjoint kernel. All but `values` may be undefined.
struct FusedAdjoint {
  Tensor values;  // the first input, in the shape of the scan's result
  Tensor paired{};
  Tensor grad{};
  // For lines that need only one checkpoint, this may be the value that they start from.
  Tensor checkpoints{};
  Tensor gradient{}, paired_gradient{};
  Tensor initial_gradient{};  // contiguous, with an element for each line

  // Sets `checkpoints` from the adjoint op's argument. If that is None and the lines are long, as
  // in a program that an earlier release exported, this runs the saving op `op` to compute them.
  void find_checkpoints(const Arguments& call, const Line& line, const char* op, int numbers = 1);
  void run(const Line& line, const Launch& launch) const;
};

}  // namespace dimwise
