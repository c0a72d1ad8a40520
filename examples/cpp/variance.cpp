// Calls dimwise from C++. csrc/ops/ops.h has the functions; the dispatcher has every op.
#include <ATen/ops/tensor.h>

#include <iostream>

#include "ops/ops.h"

int main() {
  const at::Tensor x = at::tensor({0x1p24f, 0x1p24f + 2});
  std::cout << "dimwise: " << dimwise::var(x).item<float>() << "\n"
            << "torch:   " << x.var().item<float>() << "\n";
}
