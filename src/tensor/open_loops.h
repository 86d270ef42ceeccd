#pragma once

#include <memory>

#include "tensor/provenance.h"

/// The loops over loaders that divide their batches among ranks. They stand in for the provenance
/// of data that has none, as after passing through NumPy. Any thread may call these.
namespace plait {

/// A loop has handed out a batch. Loops that began inside its last one are over.
void enter_batch(const void* loop, std::shared_ptr<const Batches> batch);
/// A loop that has not run to its end leaves its last batch in force, as that may yet be used.
void leave_loop(const void* loop, bool has_finished);

[[nodiscard]] bool has_open_loop();
/// The batch in force, or null.
[[nodiscard]] std::shared_ptr<const Batches> innermost_divided_batch();

}  // namespace plait
