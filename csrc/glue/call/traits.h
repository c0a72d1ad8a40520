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

// FromACopy is for a derivative that needs the input.
enum class InPlace : uint8_t { No, Yes, FromACopy };

// Some of ATen's ops, which enable() sends to this one.
struct Route {
  std::string aten;  // their names, with spaces between
  // Says whether to take a call: dimwise must agree with torch about it, and have something to
  // gain. It reads dimwise's argument names, and may raise for a call that dimwise refuses. Null
  // takes every call.
  bool (*agrees)(const Arguments&) = nullptr;
  std::string name{};  // as users give it, if that is not the op's
};

struct Traits {
  // The number that None stands for in an argument. It also serves if this op's schema lacks the
  // argument.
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
  bool returns_plain_tuple = false;  // If set, only the out= form uses those names.

  bool selects = false;  // It is an order statistic, and so has no small state.
  bool skips_nan = false;
  bool takes_root = false;
  bool runs_backwards = false;           // It scans from the end unless `reverse` is set.
  bool empty_dim_means_no_dims = false;  // Otherwise `dim=()` means all dims.
  bool drops_dim = false;  // It gives one result for each line or group, not for each step.
  std::vector<Default> defaults{};
  bool out_sets_dtype = false;  // an `out` stands for `dtype`, if that is not given
  InPlace in_place = InPlace::No;

  const char* subject = "self";           // The argument that acts as the input.
  const char* partner = nullptr;          // An argument that the subject is broadcast with.
  std::vector<const char*> broadcasts{};  // Arguments that broadcast to the result or the input.
  const char* per_slice = nullptr;        // One of those that has a value for each slice.
  std::vector<const char*> numbers{};     // Arguments that may be a number in place of a line.
  std::vector<const char*> unbatched{};   // If one of these is batched, vmap has to loop.

  // Where autocast gives the op float32 in place of a narrower float.
  std::vector<c10::DispatchKey> autocast{};
  // Names under `torch.`: that of the same function, if it differs from the op's, and that of the
  // elementwise function that a second tensor selects, as in max(x, y).
  const char* in_torch = nullptr;
  const char* binary = nullptr;
  std::vector<Route> routes{};
  // The route by which torch computes it, if it has none of its own.
  const char* routed_as = nullptr;

  // The same results from ATen's ops, on symbolic sizes. If null, Python has to have them.
  Results (*decomposition)(const Arguments&) = nullptr;

  // A private op has no out= form.
  bool is_private() const { return name.starts_with('_'); }
};

}  // namespace dimwise
