// Runs a DiffCall of any order on the CPU. A window of some lines is copied to a buffer,
// differenced in place once for each order, and copied to the result.
#pragma once

#include "cpu/panels.h"
#include "ops/diff/stencil.h"
#include "simd/load_store.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
void repeated_diff(const DiffCall& call, const Plan& plan, Context& context) {
  constexpr int64_t kWindowElements = 4096;  // few enough to stay in L1 from one pass to the next
  constexpr int64_t kLinesTogether = 32;     // enough lines to fill a few vectors
  Panels panels(plan);
  panels.steps = plan.along[0];
  const int64_t order = call.order, length = panels.steps.size;
  const int64_t results =
      min(length, max(kWindowToOrder * order,
                      kWindowElements / (plan.kept.count() > kFewestRows ? kLinesTogether : 1)));
  panels.inner = panels.take_rows();
  panels.inner_block = clamp(kWindowElements / (results + order), int64_t{1}, panels.inner.size);

  const int64_t windows = ceil_div(length, results), tasks = panels.count() * windows;
  const int64_t capacity = (results + order) * panels.inner_block;
  const int64_t workers = min(tasks, int64_t{context.threads()});
  T* const buffers = static_cast<T*>(context.scratch(workers * capacity * sizeof(T)));
  const JoinedLine line(call);

  const auto run_window = [&](T* buffer, const Box& panel, int64_t first) {
    const Box window = panel.slice(first, results);
    const int64_t lanes = panel.inner.size, end = first + window.steps.size + order;
    const auto buffer_at = [&](int64_t i) {
      return View{{buffer + (i - first) * lanes, dtype_of<T>}, lanes, 0, 1};
    };
    for (int64_t i = first; i < end; i = line.part_end(i)) {
      const Tap tap = line.locate(i);
      Box part = panel.slice(tap.position, 0);
      part.steps.size = min(line.part_end(i), end) - i;
      copy(buffer_at(i), View::of(plan, tap.slot, part), part);
    }
    for (int64_t pass = 1; pass <= order; ++pass) {
      const int64_t later = call.negated && pass == 1 ? 0 : lanes, earlier = lanes - later;
      for_lanes<typename Diff<T, 1>::Lane>((end - first - pass) * lanes, [&]<class V>(int64_t j) {
        store(buffer + j, subtract<T>(load<V>(buffer + j + later), load<V>(buffer + j + earlier)));
      });
    }
    copy(View::of(plan, kResult, window), buffer_at(first), window);
  };

  const int64_t work = min(tasks / workers * capacity, int64_t{1} << 20) * (order + 1) / 4;
  parallel_for(context, workers, work, [&](int64_t begin, int64_t end) {
    for (int64_t task = tasks * begin / workers; task < tasks * end / workers; ++task) {
      run_window(buffers + begin * capacity, panels[task / windows], task % windows * results);
    }
  });
}

}  // namespace dimwise::DIMWISE_TARGET
