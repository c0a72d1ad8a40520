// Sorts, merges and walks the axes of a plan. See plan.h.
#include "core/plan.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace dimwise {
namespace {

bool continues(const Axis& fast, const Axis& slow) {
  for (int slot = 0; slot < kSlots; ++slot) {
    if (slow.stride[slot] != fast.stride[slot] * fast.size) return false;
  }
  return true;
}

}  // namespace

int64_t spacing(const Axis& axis, Slot slot) {
  if (axis.size == 1 || axis.stride[slot] == 0) return std::numeric_limits<int64_t>::max();
  return std::abs(axis.stride[slot]);
}

Axes::Axes(const Axes& other) { *this = other; }

Axes& Axes::operator=(const Axes& other) {
  if (this == &other) return *this;
  rank_ = other.rank_;
  std::copy_n(other.axes_, rank_, axes_);
  return *this;
}

int64_t Axes::count() const {
  int64_t count = 1;
  for (int i = 0; i < rank_; ++i) count *= axes_[i].size;
  return count;
}

Offsets Axes::offsets(int64_t index) const {
  Offsets offsets{};
  for (int i = 0; index > 0 && i < rank_; ++i) {
    offsets.advance(axes_[i].stride, index % axes_[i].size);
    index /= axes_[i].size;
  }
  return offsets;
}

Axis Axes::take(int i) {
  if (i < 0 || i >= rank_) return kUnitAxis;
  const Axis taken = axes_[i];
  std::copy(axes_ + i + 1, axes_ + rank_, axes_ + i);
  --rank_;
  return taken;
}

int Axes::faster_than(const Axis& rival, Slot slot) const {
  int fastest = -1;
  int64_t least = spacing(rival, slot);
  for (int i = 0; i < rank_; ++i) {
    if (const int64_t distance = spacing(axes_[i], slot); distance < least) {
      fastest = i;
      least = distance;
    }
  }
  return fastest;
}

void Axes::sort() {
  // An insertion sort: stable, and without std::stable_sort's allocation.
  for (int i = 1; i < rank_; ++i) {
    for (int j = i; j > 0 && spacing(axes_[j], kInput) < spacing(axes_[j - 1], kInput); --j) {
      std::swap(axes_[j], axes_[j - 1]);
    }
  }
}

void Axes::join() {
  rank_ =
      int(std::remove_if(axes_, axes_ + rank_, [](const Axis& a) { return a.size == 1; }) - axes_);
  for (int i = rank_ - 1; i > 0; --i) {
    if (continues(axes_[i - 1], axes_[i])) axes_[i - 1].size *= take(i).size;
  }
}

void Plan::reverse() {
  Axis& dim = along[0];
  for (int slot = 0; slot < kSlots; ++slot) {
    Operand& operand = operands[slot];
    if (!operand.data) continue;
    const int64_t last = (dim.size - 1) * dim.stride[slot];
    operand.data = static_cast<char*>(operand.data) + last * size_of(operand.dtype);
    dim.stride.of[slot] = -dim.stride[slot];
  }
}

void Plan::split_complex(DType& dtype) {
  const auto is_plain = [&](const Operand& x) { return !x.data || is_native(x, dtype); };
  if (!has_imaginary_part(dtype) || !std::ranges::all_of(operands, is_plain)) return;
  dtype = dtype == DType::ComplexFloat ? DType::Float : DType::Double;
  for (Axes* axes : {&kept, &along}) {
    for (int i = 0; i < axes->rank(); ++i) {
      for (int64_t& stride : (*axes)[i].stride.of) stride *= 2;
    }
  }
  Axis parts{2, {}};
  for (int slot = 0; slot < kSlots; ++slot) {
    if (!has(Slot(slot))) continue;
    operands[slot].dtype = dtype;
    parts.stride.of[slot] = 1;
  }
  kept.push(parts);
  kept.sort();
  kept.join();
}

}  // namespace dimwise
