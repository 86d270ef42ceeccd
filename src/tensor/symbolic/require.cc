// The call by which a graph refuses the lengths that it was not built for.

#include "core/fail.h"
#include "plait/extension/function.h"

namespace plait::sym {
namespace {

[[maybe_unused]] void require_lengths(Dim margin, std::string_view condition) {
  PLAIT_FUNCTION_IN(kCore, require_lengths, "require_lengths(margin, condition)",
                    "Raises if `margin` is negative. `condition` says what that means.", margin,
                    condition);
  if (margin.value_or(0) < 0) {
    fail(ErrorKind::kValue, "it was built only for lengths at which {}", condition);
  }
}

}  // namespace
}  // namespace plait::sym
