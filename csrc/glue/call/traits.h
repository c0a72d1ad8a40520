// What an op declares about itself, once, beside its schema. Its forms, vmap, autocast and enable()
// are made from this, and Python reads it for names, DTensors and decompositions.
#pragma once

#include <string>
#include <vector>

#include "glue/call/meta.h"
#include "stats/table.h"

namespace dimwise {

class Arguments;

// Which elements a result depends on. Normalise is a reduction that is spread back over its input.
// An op that reduces, scans or normalises has state ops, unless it selects. For Adjoint, see
// glue/autograd/adjoint.h. Stream is all the batches so far.
enum class Extent : uint8_t {
  Reduce,
  Scan,
  Stencil,
  Elementwise,
  Normalise,
  Adjoint,
  Group,
  Stream
};

// What a rank of a DTensor needs from its neighbours. For a Window, see extents::window_halo().
enum class Halo : uint8_t { None, Window };

enum class InPlace : uint8_t { No, Yes, FromACopy };  // the last if the derivative needs the input

// Some of ATen's ops, which enable() sends to this one.
struct Route {
  std::string aten;  // their names, with spaces between
  // Whether dimwise agrees with torch about a call and has something to gain. It is given by
  // dimwise's argument names. Null if always. It may raise for one that dimwise refuses.
  bool (*agrees)(const Arguments&) = nullptr;
  std::string name{};  // as users give it, if that is not the op's
};

struct Traits {
  // The number that None stands for in an argument, also in one that only related ops have.
  struct Default {
    const char* argument;
    double value;
  };

  std::string name;         // with its overload, if it has one
  std::string arguments{};  // as in a schema; a composite brings a whole schema instead
  Extent extent;
  // These four are for the ops of rolling, expanding, ewm and groupby. See ops/extents.
  unsigned extent_kinds = 0;  // One ExtentKind, or several for the adjoint op that they share.
  Halo halo = Halo::None;
  std::optional<Statistic> statistic{};
  const char* method = nullptr;  // The name of the extent's method, if the op is public.
  // The names of the results. Without any there is one, and the out= form calls it `out`.
  std::vector<const char*> results{};
  bool returns_plain_tuple = false;  // so only the out= form uses those names
  bool is_private = false;           // and so has no out= form

  bool selects = false;  // order statistics, which no small state could give
  bool skips_nan = false;
  bool takes_root = false;
  bool runs_backwards = false;           // against its `reverse`
  bool empty_dim_means_no_dims = false;  // and not all of them
  bool drops_dim = false;                // a stencil that has one result for each line, or a group
  std::vector<Default> defaults{};
  bool out_sets_dtype = false;  // an `out` stands for `dtype`, if that is not given
  InPlace in_place = InPlace::No;

  const char* subject = "self";           // the argument that has the input's part
  const char* partner = nullptr;          // one whose shape the subject grows to
  std::vector<const char*> broadcasts{};  // those that broadcast to the result or to the input
  const char* per_slice = nullptr;        // one of those, with a value for each slice
  std::vector<const char*> numbers{};     // those that may be one number in place of a line
  std::vector<const char*> unbatched{};   // those that vmap has to take an example at a time

  // Where autocast gives the op float32 in place of a narrower float.
  std::vector<c10::DispatchKey> autocast{};
  // Names under `torch.`: of its twin, if that differs, and of what a second tensor makes of it.
  const char* in_torch = nullptr;
  const char* binary = nullptr;
  std::vector<Route> routes{};
  const char* routed_as = nullptr;  // the route by which torch computes it, if it has none itself

  // The same results from ATen's ops, on symbolic sizes. If null, Python has to have them.
  Results (*decomposition)(const Arguments&) = nullptr;
};

}  // namespace dimwise
