// The hooks by which a scan's accumulator offers a plain path. In general each step has to mask its
// element, count it, and check that its result has enough values. In a stretch of finite elements,
// all but the first few steps of a line can leave that out.
//
//   plain_total<V>(count, x)   the state of the finite elements x(0) to x(count - 1), for count > 0
//   is_plain(cursor)           whether the cursor may take finite elements by step_plainly(). This
//                              must then remain true
//   step_plainly(cursor, x)    takes a step, and returns its result. It has the bits of a general
//                              step's, since where the CPU changes path depends on its threads
#pragma once

#include "core/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

template <class A>
concept HasPlainPath = requires(const A a, const StateOf<A> before) {
  a.is_plain(a.template resume<typename A::Lane>(before));
};

// is_steady(cursor) says that plain steps no longer change the weights. steady_step(cursor) then
// returns a function of x that does what step_plainly() would, with less work.
template <class A>
concept BecomesSteady = requires(const A a, const CursorOf<A> cursor) { a.is_steady(cursor); };

// The CPU can take plain steps along a row, with consecutive steps in the lanes of a vector. These
// may round differently from general ones. Each hook takes a cursor or a state of one lane.
//
//   can_step_across(place)                    whether it may, given elements below 2^960
//   step_plainly_across(place, for_vectors)   calls for_vectors(f), which hands f each vector of
//                                             elements for its results, and returns their number
template <class A>
concept StepsPlainlyAcross =
    requires(const A a, const CursorOf<A> cursor) { a.can_step_across(cursor); };

}  // namespace dimwise::DIMWISE_TARGET
