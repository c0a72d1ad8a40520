// The entry points of the GPU's group engine. tiling.h says how it shares out its work.
#pragma once

#include "cuda/group/map.h"
#include "cuda/group/reduce.h"
#include "cuda/group/scan.h"

namespace dimwise::DIMWISE_TARGET {

template <ReducesGroups A>
void reduce_groups(const A& a, const Groups& groups, const Plan& plan, Context& context) {
  segmented::reduce(a, groups, plan, context);
}

template <Scannable A>
void scan_groups(const A& a, const ScanOptions& options, const Filler& filler, const Groups& groups,
                 const Plan& plan, Context& context) {
  segmented::scan(a, options, filler, groups, plan, context);
}

template <MapsGroups M>
void map_groups(const M& map, const Filler& filler, const Groups& groups, const Plan& plan,
                Context& context) {
  segmented::apply_map(map, filler, groups, plan, context);
}

}  // namespace dimwise::DIMWISE_TARGET
