#pragma once

#include <map>
#include <string>
#include <utility>

#include "plait/shape.h"

namespace plait::sym {

/// The values of a graph's free dimensions in one call.
class DimValues {
 public:
  DimValues() = default;
  explicit DimValues(std::map<std::string, Dim> values) : values_(std::move(values)) {}

  [[nodiscard]] Dim of(Dim dim) const { return dim.is_symbolic() ? dim.substitute(values_) : dim; }
  [[nodiscard]] Shape of(Shape shape) const;
  [[nodiscard]] bool empty() const { return values_.empty(); }
  /// Such as "batch = 2, length = 7".
  [[nodiscard]] std::string text() const;

 private:
  std::map<std::string, Dim> values_;
};

}  // namespace plait::sym
