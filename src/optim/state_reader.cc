#include "optim/state_reader.h"

#include <cmath>

#include "core/fail.h"
#include "engine/engine.h"
#include "tensor/tensor_impl.h"

namespace plait::optim {

Tensor StateReader::take(const std::string& key, const Shape& shape) {
  const auto entry = unread_.extract(key);
  if (entry.empty()) fail(ErrorKind::kValue, "the key '{}' is missing", key);
  const Tensor& value = entry.mapped();
  if (!value.defined() || value.shape() != shape) {
    fail(ErrorKind::kValue, "'{}' must have shape {}; received {}", key, shape, describe(value));
  }
  engine::engine().wait(value.impl().storage->var);
  return value;
}

StateDict StateReader::take_all_under(const std::string& prefix) {
  StateDict taken;
  for (auto next = unread_.lower_bound(prefix);
       next != unread_.end() && next->first.starts_with(prefix);) {
    const auto [key, value] = *next++;
    taken[key.substr(prefix.size())] = take(key, value.shape());
  }
  return taken;
}

double StateReader::take_number(const std::string& key) { return take(key, {}).item(); }

std::vector<double> StateReader::take_numbers(const std::string& key, std::size_t count) {
  return take(key, {static_cast<std::int64_t>(count)}).to_vector<double>();
}

std::int64_t StateReader::take_count(const std::string& key) {
  const double count = take_number(key);
  if (!(count >= 0 && count < 0x1p53) || count != std::floor(count)) {
    fail(ErrorKind::kValue, "'{}' must be a count; received {}", key, count);
  }
  return static_cast<std::int64_t>(count);
}

void StateReader::finish() const {
  if (!unread_.empty())
    fail(ErrorKind::kValue, "the key '{}' is unexpected", unread_.begin()->first);
}

}  // namespace plait::optim
