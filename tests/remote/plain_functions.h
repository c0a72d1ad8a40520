// Leaves inlining to the compiler, or an instrumented build would take half an hour.
#pragma once

#define DIMWISE_INLINE inline
#define DIMWISE_OUTLINE
#define DIMWISE_UNROLL
#define DIMWISE_NO_UNROLL
#define DIMWISE_HOT_LOOP
