#pragma once

#include "plait/function_ref.h"

namespace plait::sym {

/// While a graph is recorded, runs `call`, which calls one function that has a node. The graph gets
/// the calls that this function makes, in place of that node. They suit only these dtypes, and
/// throw if they need the value of a free length. An exporter so needs no second definition.
void record_calls_of(FunctionRef<void()> call);

}  // namespace plait::sym
