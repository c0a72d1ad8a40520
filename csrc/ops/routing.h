// Sends torch's own calls to dimwise, by registering kernels for ATen's ops.
#pragma once

#include <c10/core/DeviceType.h>

#include <string>
#include <vector>

namespace dimwise {

// The names that route() takes.
std::vector<std::string> routable_ops();

// From now on exactly these ops are routed, on these devices. As with any change to the dispatcher,
// no other thread may be inside one of them meanwhile.
void route(const std::vector<std::string>& ops, const std::vector<c10::DeviceType>& devices);

}  // namespace dimwise
