#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <string>

#include "plait/tensor.h"

namespace plait {

/// Puts a tensor into the test's report, as its shape and then its values.
inline void report(const std::string& key, const Tensor& x) {
  testing::Test::RecordProperty(
      "tensor:" + key,
      fmt::format("{} [{}]", to_string(x.shape()), fmt::join(x.to_vector<double>(), ",")));
}

}  // namespace plait
