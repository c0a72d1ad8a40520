// Sends torch's own calls to dimwise, by registering kernels for ATen's ops.
#pragma once

#include <c10/core/DeviceType.h>

#include <string>
#include <vector>

namespace dimwise {

// The names that route() takes.
std::vector<std::string> routable_ops();

// From now on exactly these ops are routed, on these devices. A call that is under way on another
// thread ends as it began.
void route(const std::vector<std::string>& ops, const std::vector<c10::DeviceType>& devices);

}  // namespace dimwise
