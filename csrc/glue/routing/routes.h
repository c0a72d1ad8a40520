// Which of ATen's ops dimwise can serve, with which of its own, and for which calls.
#pragma once

#include "glue/call/arguments.h"

namespace dimwise {

struct Route {
  const char* name;    // as users give it
  const char* target;  // dimwise's op
  std::vector<const char*> aten;
  // Whether dimwise agrees with torch about a call, given by dimwise's argument names. It may raise
  // for one that dimwise refuses.
  bool (*agrees)(const Arguments&) = [](const Arguments& /*call*/) { return true; };
};

const std::vector<Route>& routes();

}  // namespace dimwise
