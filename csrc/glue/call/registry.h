// Every overload in torch.ops.dimwise, with its traits. It is filled while the library loads, and
// is constant from then on.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <deque>
#include <string_view>

#include "glue/call/traits.h"

namespace dimwise {

class Call;
// An op's meta function.
using Describe = std::function<std::unique_ptr<Call>(const Arguments&)>;

// A literal is hashed by the compiler, so that finding its argument takes two loads.
struct ArgumentName {
  std::string_view text;
  uint64_t hash;

  template <size_t N>
  consteval ArgumentName(const char (&name)[N]) : text(name), hash(fnv1a(name)) {}
  template <class Text>
    requires(!std::is_array_v<Text> && std::convertible_to<Text, std::string_view>)
  ArgumentName(const Text& name) : text(name), hash(fnv1a(name)) {}

  static constexpr uint64_t fnv1a(std::string_view name) {
    uint64_t sum = 0xcbf2'9ce4'8422'2325;
    for (const char letter : name) sum = (sum ^ uint8_t(letter)) * 0x100'0000'01b3;
    return sum;
  }
};

// The forms of one op share its traits.
enum class Form : uint8_t { Functional, Out, InPlace, State };

class Operator {
 public:
  static constexpr size_t kMostArgumentNames = 256;  // in all schemas together

  Operator(const c10::OperatorHandle& handle, const Traits& traits, Form form, Describe describe);

  // The op's name, without its namespace or overload.
  const char* name() const { return handle.schema().name().c_str() + sizeof("dimwise::") - 1; }
  // The argument's position, or -1 if this schema lacks it. A name that no schema has must be a
  // typo, and raises.
  int position(ArgumentName argument) const;
  bool has_state() const {
    return describe && !traits.selects &&
           (traits.extent == Extent::Reduce || traits.extent == Extent::Scan ||
            traits.extent == Extent::Normalise);
  }

  c10::OperatorHandle handle;
  const Traits& traits;
  Form form;
  Describe describe;  // only a functional form that is not a composite has one

 private:
  std::array<int8_t, kMostArgumentNames> positions_;
};

// These two keep what they are given for as long as the process lives.
const Traits& declare(Traits traits);
const Operator& add_operator(const c10::OperatorHandle& handle, const Traits& traits, Form form,
                             Describe describe);

const std::deque<Operator>& operators();
const Operator& operator_of(const c10::OperatorHandle& handle);

// Finds an op by a name such as "max.dim".
c10::OperatorHandle find_op(const char* space, std::string_view name);

}  // namespace dimwise
