#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bindings/binding.h"

namespace plait::python {

/// Binds `enter_NAME` and `leave_NAME`, through which a `with` block holds a C++ scope object.
template <class Scope, class... Args>
void def_scope(py::module_& module, const std::string& name) {
  static constexpr auto kOpenScopes = []() -> auto& {
    thread_local std::vector<std::unique_ptr<Scope>> scopes;
    return scopes;
  };
  module.def(("enter_" + name).c_str(),
             [](Args... args) { kOpenScopes().push_back(std::make_unique<Scope>(args...)); });
  module.def(("leave_" + name).c_str(), [] {
    if (!kOpenScopes().empty()) kOpenScopes().pop_back();
  });
}

}  // namespace plait::python
