// Stages some steps of a panel of lines, so that each line is an array of keys, and copies each
// line's array of ranks out.
#pragma once

#include "cpu/memory/staged_lines.h"
#include "cpu/panels.h"
#include "cpu/rank/ranker.h"

namespace dimwise::DIMWISE_TARGET::ranks {

// `steps` is how many of a line a task takes. Columns share their cache lines, so a panel has as
// many of them as fit.
inline Panels panels_for(const Plan& plan, int64_t steps, Context& context) {
  constexpr int64_t kMostElements = 1 << 18, kFewestElements = 1 << 10;
  Panels panels(plan);
  panels.steps = plan.along[0], panels.inner = panels.rest.take(0);
  const bool are_columns = spacing(panels.inner, kInput) < spacing(panels.steps, kInput) ||
                           spacing(panels.inner, kResult) < spacing(panels.steps, kResult);
  const int64_t wanted = are_columns ? min(kWideColumns, kMostElements / steps) : 1;
  panels.inner_block = clamp<int64_t>(max(wanted, kFewestElements / steps), 1, panels.inner.size);
  panels.cut_into(context.threads());
  return panels;
}

template <class T>
class Lines {
 public:
  using Key = typename KeysOf<T>::Key;

  // `margin` is room on both sides of each line's keys, which f may use for padding.
  Lines(const Plan& plan, const Ranking& ranking, Context* context, int64_t margin = 0)
      : plan_(plan), dtype_(ranking.dtype), keys_(ranking), context_(context), margin_(margin) {}

  // Calls f(keys, missing, results) for each line, with the keys of the steps in `read`, of which
  // `missing` are NaN. It is to fill the results of the steps in `written`.
  template <class F>
  void for_each(const Box& read, const Box& written, const F& f) {
    const int64_t lines = read.inner.size;
    // Pitches of an odd number of cache lines spread a transposition over the cache's sets.
    const int64_t pitch = round_up(read.steps.size + margin_, 32) + 16;
    const int64_t result_pitch = round_up(written.steps.size, 16) + 8;
    Key* const keys = staged_.with_room(lines * pitch + margin_, context_) + margin_;
    double* const results = results_.with_room(lines * result_pitch, context_);
    copy({{keys, dtype_}, 1, 0, pitch}, View::of(plan_, kInput, read), read);
    for (int64_t j = 0; j < lines; ++j) {
      Key* const own = keys + j * pitch;
      f(own, selection::make_keys(keys_, own, own, read.steps.size), results + j * result_pitch);
    }
    copy(View::of(plan_, kResult, written), {{results, DType::Double}, 1, 0, result_pitch},
         written);
  }

 private:
  const Plan& plan_;
  DType dtype_;
  KeysOf<T> keys_;
  Context* context_;
  int64_t margin_;
  Buffer<Key> staged_;
  Buffer<double> results_;
};

}  // namespace dimwise::DIMWISE_TARGET::ranks
