// _sort_groups: from labels, the steps in order of their groups, and where each group starts. The
// sort is stable, and steps that are in no group come first. This file also remembers which sorts
// have been checked, and has the two helpers that windows use on the CPU.
#include <ATen/Dispatch.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <deque>
#include <span>

#include "glue/autograd/autograd.h"
#include "glue/call/planner.h"
#include "glue/forms/library.h"
#include "ops/group/grouping.h"

namespace dimwise::group {
namespace {

// Each chunk of the steps counts its labels, and then knows where its own go. A label that changes
// meanwhile can spoil the order, but takes nothing out of bounds. Returns false if one is too
// large.
template <class Label>
bool sort_by_counting(std::span<const Label> labels, int64_t count, int64_t* offsets,
                      int64_t* order, Device& device) {
  constexpr int64_t kWorthAThread = 1 << 15;
  const int64_t steps = std::ssize(labels), bins = count + 1;
  const int64_t chunks =
      std::clamp<int64_t>(steps / std::max(2 * bins, kWorthAThread), 1, device.threads());
  const int64_t pitch = round_up(bins + 1, 8), length = ceil_div(steps, chunks);
  const Tensor room = at::zeros({chunks, pitch}, at::kLong);
  auto* const next = room.mutable_data_ptr<int64_t>();

  const auto for_steps = [&](auto f) {
    auto body = [=](int64_t begin, int64_t end) {
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        int64_t* const own = next + chunk * pitch + 1;
        for (int64_t step = chunk * length, last = std::min(step + length, steps); step < last;
             ++step)
          f(own[std::clamp<int64_t>(labels[step], -1, count)], step);
      }
    };
    const auto call = [](int64_t begin, int64_t end, void* closure) {
      (*static_cast<decltype(body)*>(closure))(begin, end);
    };
    chunks == 1 ? body(0, 1) : device.parallel_for(chunks, 1, call, &body);
  };

  for_steps([](int64_t& found, int64_t /*step*/) { ++found; });
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    if (next[chunk * pitch + bins] > 0) return false;
  }
  for (int64_t bin = 0, position = 0; bin < bins; ++bin) {
    for (int64_t chunk = 0; chunk < chunks; ++chunk)
      position += std::exchange(next[chunk * pitch + bin], position);
    offsets[bin] = position;
  }
  for_steps(
      [=](int64_t& position, int64_t step) { order[std::min(position++, steps - 1)] = step; });
  return true;
}

// Recognises a tensor for as long as nothing has written to it.
class Unchanged {
 public:
  explicit Unchanged(const Tensor& tensor)
      : tensor_(tensor.getIntrusivePtr()), version_(version_of(tensor)) {}

  bool is(const Tensor& tensor) const {
    return tensor_._unsafe_get_target() == tensor.unsafeGetTensorImpl() &&
           version_of(tensor) == version_;
  }

 private:
  static int64_t version_of(const Tensor& tensor) {
    return tensor.defined() ? tensor._version() : 0;
  }

  // A weak pointer holds no elements, but keeps the address from being reused.
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor_;
  int64_t version_;
};

// A program seldom works with more groupings at a time. Any other sort is merely checked again.
constexpr size_t kMostRemembered = 16;
struct CheckedSort {
  Unchanged offsets, order;
  int64_t steps;
};
thread_local std::deque<CheckedSort> recent_sorts;

class SortGroups final : public Call {
 public:
  explicit SortGroups(const Arguments& arguments)
      : Call("groupby", arguments.self()), count_(arguments["num_groups"].toSymInt()) {
    check_is_index(meta.op, "labels", meta.self());
    check_count(meta.op, count_);
    meta.results.push_back({{count_ + 1}, at::kLong});
    meta.results.push_back({{meta.self().sym_numel()}, at::kLong});
  }

  void run(at::TensorList results) const override {
    const int64_t count = count_.expect_int();
    if (!kernels_check(meta.self())) check_labels(meta.op, meta.self(), count);
    Tensor labels = meta.self().resolve_neg().flatten();
    if (labels.scalar_type() != at::kInt) labels = labels.to(at::kLong);
    labels = labels.contiguous();
    Device device(labels);
    auto *const offsets = results[0].mutable_data_ptr<int64_t>(),
                *const order = results[1].mutable_data_ptr<int64_t>();
    if (!labels.is_cpu()) {
      const Operand given = operand_of(labels, labels.const_data_ptr());
      return device.run(GroupSortCall{given, labels.numel(), count, offsets, order}, {});
    }
    const auto sort = [&]<class Label>(const Label* first) {
      return sort_by_counting<Label>({first, size_t(labels.numel())}, count, offsets, order,
                                     device);
    };
    const bool is_sorted = labels.scalar_type() == at::kInt
                               ? sort(labels.const_data_ptr<int32_t>())
                               : sort(labels.const_data_ptr<int64_t>());
    if (!is_sorted) refuse_labels(meta.op, labels, count);
    remember_sort(results[0], results[1], labels.numel());
  }

 private:
  c10::SymInt count_;
};

}  // namespace

void remember_sort(const Tensor& offsets, const Tensor& order, int64_t steps) {
  if (offsets.is_inference()) return;  // It has no version.
  if (recent_sorts.size() == kMostRemembered) recent_sorts.pop_back();
  recent_sorts.push_front({Unchanged(offsets), Unchanged(order), steps});
}

bool is_remembered_sort(const Tensor& offsets, const Tensor& order, int64_t steps) {
  return std::ranges::any_of(recent_sorts, [&](const auto& sort) {
    return sort.offsets.is(offsets) && sort.order.is(order) && sort.steps == steps;
  });
}

Tensor ready_offsets(const Tensor& offsets, int64_t steps) {
  const auto has_them = [&](const auto& sort) {
    return sort.offsets.is(offsets) && sort.steps == steps;
  };
  Tensor ready = offsets.to(at::kLong).resolve_neg().contiguous();
  if (ready.is_cpu() && std::ranges::none_of(recent_sorts, has_them))
    check_offsets("groupby", ready, steps);
  return ready;
}

Tensor places_in_sort(const Tensor& labels, const Tensor& offsets) {
  const Tensor given = labels.to(at::kLong).resolve_neg().contiguous();
  Tensor places = allocate({{given.numel()}, at::kLong}, given);
  const int64_t steps = given.numel(), last = offsets.numel() - 1;
  std::vector<int64_t> next{0};
  next.insert(next.end(), offsets.const_data_ptr<int64_t>(),
              offsets.const_data_ptr<int64_t>() + last);
  const int64_t* const from = given.const_data_ptr<int64_t>();
  int64_t* const to = places.mutable_data_ptr<int64_t>();
  for (int64_t step = 0; step < steps; ++step)
    to[step] = next[std::clamp<int64_t>(from[step], -1, last - 1) + 1]++;
  return places;
}

void fill_heads(const Tensor& x, int64_t dim, const Tensor& offsets, int64_t count, double value) {
  TORCH_INTERNAL_ASSERT(x.is_contiguous());
  if (x.numel() == 0) return;
  const int64_t length = x.size(dim),
                inner = c10::multiply_integers(x.sizes().slice(x.dim() + dim).slice(1));
  const Tensor ready = ready_offsets(offsets, length);
  const std::span edges(ready.const_data_ptr<int64_t>(), ready.numel());
  AT_DISPATCH_ALL_TYPES_AND3(
      at::kHalf, at::kBFloat16, at::kBool, x.scalar_type(), "fill_heads", [&] {
        auto* const first = x.mutable_data_ptr<scalar_t>();
        for (scalar_t* line = first; line < first + x.numel(); line += length * inner) {
          for (size_t g = 0; g + 1 < edges.size(); ++g)
            std::fill_n(line + edges[g] * inner, std::min(count, edges[g + 1] - edges[g]) * inner,
                        scalar_t(value));
        }
      });
}

TORCH_LIBRARY_FRAGMENT(dimwise, library) {
  define_op<SortGroups>(library, {.name = "_sort_groups",
                                  .arguments = "Tensor self, SymInt num_groups",
                                  .extent = Extent::Group,
                                  .extent_kinds = kGroup,
                                  .results = {"offsets", "order"},
                                  .unbatched = {"self"}});
  differentiate(library, {"_sort_groups"}, {});
}

}  // namespace dimwise::group
