// What the ops that give ranks share with their forms in other ops.
#pragma once

#include "core/ranking.h"
#include "glue/call/arguments.h"

namespace dimwise::selection {

// Reads and checks a call's `method`, `pct`, `descending` and `skipna`.
RankRule rank_rule_of(const Arguments& call);

// These give float64. The first serves rank and group_rank, and is also how a GPU computes them.
Tensor ranks_by_sorting(const Arguments& call);
Tensor ranks_by_comparing(const Arguments& call);

}  // namespace dimwise::selection
