// Stores each overload with its traits, and indexes the names of its arguments.
#include "glue/call/registry.h"

namespace dimwise {
namespace {

struct Registry {
  std::deque<Traits> traits;
  std::deque<Operator> operators;
  std::unordered_map<c10::OperatorHandle, const Operator*> by_handle;
};

// Never destroyed, since other threads may still be calling ops at exit.
Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

// The hashes of all argument names, by open addressing. A free place holds 0.
constinit std::array<uint64_t, Operator::kMostArgumentNames> known_names{};

size_t place_of(const ArgumentName& name) {
  size_t place = name.hash % known_names.size();
  while (known_names[place] != name.hash && known_names[place] != 0)
    place = (place + 1) % known_names.size();
  return place;
}

}  // namespace

Operator::Operator(const c10::OperatorHandle& handle, const Traits& traits, Form form,
                   Describe describe)
    : handle(handle), traits(traits), form(form), describe(std::move(describe)) {
  positions_.fill(-1);
  const std::vector<c10::Argument>& formals = handle.schema().arguments();
  TORCH_INTERNAL_ASSERT(std::ranges::count(known_names, 0) > std::ssize(formals));
  for (size_t i = 0; i < formals.size(); ++i) {
    const ArgumentName argument(formals[i].name());
    const size_t place = place_of(argument);
    known_names[place] = argument.hash;
    positions_[place] = int8_t(i);
  }
}

int Operator::position(ArgumentName argument) const {
  const size_t place = place_of(argument);
  TORCH_INTERNAL_ASSERT(known_names[place], "no op has an argument named ", argument.text);
  return positions_[place];
}

const Traits& declare(Traits traits) { return registry().traits.emplace_back(std::move(traits)); }

const Operator& add_operator(const c10::OperatorHandle& handle, const Traits& traits, Form form,
                             Describe describe) {
  const Operator& op = registry().operators.emplace_back(handle, traits, form, std::move(describe));
  registry().by_handle.emplace(handle, &op);
  return op;
}

const std::deque<Operator>& operators() { return registry().operators; }

const Operator& operator_of(const c10::OperatorHandle& handle) {
  return *registry().by_handle.at(handle);
}

c10::OperatorHandle find_op(const char* space, std::string_view name) {
  const size_t dot = std::min(name.find('.'), name.size());
  const std::string overload(name.substr(std::min(dot + 1, name.size())));
  return c10::Dispatcher::singleton().findSchemaOrThrow(
      (std::string(space) + "::").append(name, 0, dot).c_str(), overload.c_str());
}

}  // namespace dimwise
