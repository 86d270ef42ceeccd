#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/extension/function.h"

namespace plait {

struct ParsedSignature {
  std::string name;
  /// Their `accepts` has None where the signature says `Tensor | None`, and nothing else.
  std::vector<DeclaredFunction::Parameter> parameters;
};

/// Reads a signature such as "softmax(input, dim=-1)". Throws on what Python would refuse.
ParsedSignature parse_signature(std::string_view text);

}  // namespace plait
