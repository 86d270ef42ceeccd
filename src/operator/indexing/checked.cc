#include "operator/indexing/checked.h"

#include "operator/indexing/rows.h"
#include "plait/extension/function.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/reduction.h"

namespace plait {

Tensor checked(const Tensor& x, const Tensor& condition, std::string_view message) {
  PLAIT_FUNCTION_IN(kCore, checked, "checked(x, condition, message)",
                    "A copy of x that fails with the message unless all of `condition` holds.", x,
                    condition, message);
  // Every device can report a bad index, and 0 is the only good count of failures.
  const Tensor failures = check_indices(
      {sum(logical_not(condition))},
      {.caller = std::string(message), .ranges = {{.length = 1, .axis = kConditionAxis}}},
      x.device());
  return where(failures == 0, x, false);
}

}  // namespace plait
