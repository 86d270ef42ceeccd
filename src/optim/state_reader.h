#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/state_dict.h"

namespace plait::optim {

/// Takes entries out of a saved state, and throws on those that are missing or misshapen.
class StateReader {
 public:
  explicit StateReader(StateDict state) : unread_(std::move(state)) {}

  [[nodiscard]] bool has(const std::string& key) const { return unread_.contains(key); }
  /// It waits for the value, and throws if that descends from a failure.
  Tensor take(const std::string& key, const Shape& shape);
  /// The entries whose keys start with `prefix`, by the rest of their keys.
  StateDict take_all_under(const std::string& prefix);
  double take_number(const std::string& key);
  std::vector<double> take_numbers(const std::string& key, std::size_t count);
  /// A whole number from 0 up.
  std::int64_t take_count(const std::string& key);
  /// Throws if an entry is left.
  void finish() const;

 private:
  StateDict unread_;
};

}  // namespace plait::optim
