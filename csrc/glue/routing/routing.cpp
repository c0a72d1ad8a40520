// Takes the names of the ops to route, and installs or removes dimwise's kernels for the matching
// ATen ops. Each such kernel tries a Detour, and otherwise calls the kernel that it replaced.
//
// The dispatcher swaps a kernel without waiting for the threads that are inside it. So the kernels
// here are plain functions, and all that they use lives as long as the process.
#include "glue/routing/routing.h"

#include <torch/library.h>

#include <atomic>
#include <mutex>
#include <set>
#include <sstream>

#include "glue/routing/detour.h"

namespace dimwise {
namespace {

using c10::DispatchKey;

// torch warns when a kernel is overridden. Here that is the intent, so the warning is dropped.
struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

std::mutex switching;

// The registration of dimwise's kernel for one op and dispatch key, and the kernel that it
// replaced.
class Override {
 public:
  Override(const c10::OperatorHandle& op, DispatchKey key) : op_(op), key_(key) {}

  // The caller must hold `switching`.
  void set(bool on) {
    if (on != registration_.has_value()) on ? install() : registration_.reset();
  }

  void call_original(c10::DispatchKeySet keys, Stack* stack) {
    const Original original = current();
    try {
      return original->callBoxed(op_, keys, stack);
    } catch (const c10::Error& error) {
      // If the replaced kernel was another library's override that has since been destroyed, this
      // message is the only sign of it. The kernel that is now beneath is then looked up below.
      if (error.msg() != "SafeKernelFunction has been invalidated " + original->debug()) throw;
    }
    {
      const std::scoped_lock lock(switching);
      const bool was_on = registration_.has_value();
      registration_.reset();
      was_on ? install() : find_original();
    }
    current()->callBoxed(op_, keys, stack);
  }

 private:
  using Original = std::shared_ptr<const c10::SafeKernelFunction>;

  void install();

  void find_original() {
    // A composite serves every key. Asking with no key finds it, whatever else is registered.
    const DispatchKey key = c10::isAliasDispatchKey(key_) ? DispatchKey::Undefined : key_;
    Original found =
        std::make_shared<c10::SafeKernelFunction>(op_.getComputedKernelForDispatchKey(key));
    const std::scoped_lock lock(mutex_);
    original_.swap(found);
  }

  Original current() {
    const std::scoped_lock lock(mutex_);
    return original_;
  }

  c10::OperatorHandle op_;
  DispatchKey key_;
  std::optional<torch::Library> registration_;
  std::mutex mutex_;
  Original original_;
};

// One routed ATen op. A composite is replaced by a composite, for all devices at once. If it got a
// kernel for one device, torch would no longer decompose it when it traces or exports.
struct RoutedOp {
  Detour detour;
  Override cpu{detour.aten(), DispatchKey::CPU}, cuda{detour.aten(), DispatchKey::CUDA};
  Override composite{detour.aten(), DispatchKey::CompositeImplicitAutograd};
  std::atomic<bool> on_cpu = false, on_cuda = false;

  explicit RoutedOp(const Detour& given) : detour(given) {}

  void set(bool for_cpu, bool for_cuda) {
    on_cpu = for_cpu, on_cuda = for_cuda;
    if (detour.is_composite()) return composite.set(for_cpu || for_cuda);
    cpu.set(for_cpu), cuda.set(for_cuda);
  }
};

std::unordered_map<c10::OperatorHandle, RoutedOp>& routed_ops() {
  // The map is never destroyed, because at exit the dispatcher may already be gone.
  static auto& ops = *[] {
    auto* const all = new std::unordered_map<c10::OperatorHandle, RoutedOp>;
    for (const Operator& op : operators()) {
      if (op.form != Form::Functional) continue;
      for (const Route& route : op.traits.routes) {
        std::istringstream names(route.aten);
        for (std::string aten; names >> aten;) {
          const Detour detour(op, route, aten);
          all->try_emplace(detour.aten(), detour);
        }
      }
    }
    return all;
  }();
  return ops;
}

template <Override RoutedOp::* Beneath>
void routed_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  RoutedOp& routed = routed_ops().at(op);
  const Tensor& self = torch::jit::last(*stack, op.schema().arguments().size())[0].toTensor();
  const bool is_on = (self.is_cpu() && routed.on_cpu) || (self.is_cuda() && routed.on_cuda);
  if (!is_on || !routed.detour.serve(*stack)) (routed.*Beneath).call_original(keys, stack);
}

void Override::install() {
  find_original();
  IgnoreWarnings silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  using torch::CppFunction;
  registration_.emplace(torch::Library::IMPL, "aten", key_, __FILE__, __LINE__)
      .impl(c10::toString(op_.operator_name()).c_str(),
            key_ == DispatchKey::CPU
                ? CppFunction::makeFromBoxedFunction<routed_kernel<&RoutedOp::cpu>>()
            : key_ == DispatchKey::CUDA
                ? CppFunction::makeFromBoxedFunction<routed_kernel<&RoutedOp::cuda>>()
                : CppFunction::makeFromBoxedFunction<routed_kernel<&RoutedOp::composite>>());
}

}  // namespace

std::vector<std::string> routable_ops() {
  std::set<std::string> names;
  for (const auto& [aten, routed] : routed_ops()) names.emplace(routed.detour.name());
  return {names.begin(), names.end()};
}

void route(const std::vector<std::string>& ops, const std::vector<c10::DeviceType>& devices) {
  const std::scoped_lock lock(switching);
  for (auto& [aten, routed] : routed_ops()) {
    const bool is_chosen = std::ranges::count(ops, routed.detour.name()) > 0;
    routed.set(is_chosen && std::ranges::count(devices, c10::kCPU) > 0,
               is_chosen && std::ranges::count(devices, c10::kCUDA) > 0);
  }
}

}  // namespace dimwise
