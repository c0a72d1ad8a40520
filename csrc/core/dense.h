// The optional fast path of a window's accumulator, for steps that are dense: none is missing, and
// all are of an ordinary size. Its states have no count, so it masks nothing and divides by
// constants. An engine tries it first, and turns to the accumulator's own members when it declines.
//
// The accumulator has a member `dense`, with
//
//   Lane                          the type that it computes in, which may be narrower than float64
//   State                         has add(at, x...), join(later) and restarted(), and if the
//                                 accumulator is ordered, prepend(at, x...). `at` numbers the step
//
// To total some steps, an engine calls
//
//   start(count, steps)           an empty state for them; steps(k, f) calls f with step k's inputs
//   can_summarise(state)          whether the steps that it then took in were dense
//   summary(state, count)         the accumulator's own state of those steps
//
// To compute a stretch of results, whose windows share `core`, it calls
//
//   can_resume(core, stretch)     whether it is worth trying
//   resume(core, stretch, extras) the dense state of the core; extras(k, f) calls f with what
//                                 finish() will be given for result k
//   finish(state, k, outputs, extras...)
//                                 sets the outputs of result k, and says whether they are right
//
// A stretch reads steps beyond the ends of the line too. They must hold the padding, which is NaN
// for the call's inputs and 0 for the terms of a gradient.
#pragma once

#include "core/window.h"

namespace dimwise::DIMWISE_TARGET {

template <class A>
concept HasDensePath = requires(const A a) { a.dense; };

}  // namespace dimwise::DIMWISE_TARGET
