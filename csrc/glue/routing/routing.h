// Takes the names of ops and devices, and sends torch's own calls of those ops to dimwise, by
// registering kernels for ATen's ops. dimwise.enable() is built on this.
#pragma once

#include <c10/core/DeviceType.h>

#include <string>
#include <vector>

namespace dimwise {

// Returns the names that route() takes.
std::vector<std::string> routable_ops();

// From now on, exactly these ops are routed, on these devices. A call that is under way on another
// thread finishes in the kernel that it started in.
void route(const std::vector<std::string>& ops, const std::vector<c10::DeviceType>& devices);

}  // namespace dimwise
