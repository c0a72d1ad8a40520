// What the z-scores of every extent share: the check of `eps`, and their form in other ops, which
// gives their derivatives and is their decomposition.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise::zscore {

double checked_eps(const Arguments& call);

// For zscore, and for the op of each extent.
Results decomposition(const Arguments& call);
Results differentiable_form(const Arguments& call);

}  // namespace dimwise::zscore
