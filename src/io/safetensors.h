#pragma once

#include <filesystem>
#include <string>

#include "io/safetensors_header.h"
#include "io/saving.h"
#include "io/weight_file.h"
#include "plait/function_ref.h"

/// Errors here leave the path out.
namespace plait::io {

/// The body of `save`, for values that are not all tensors yet. `snapshot` is called once for each
/// name, in turn, and returns its values as `host_snapshot` does. `held` is released after the last
/// call, so that other threads do not wait for the disk's flush.
void write_safetensors(const std::filesystem::path& path, const TensorTypes& types,
                       const Metadata& metadata, HeldTensors held,
                       FunctionRef<Tensor(const std::string&)> snapshot);

/// An open file whose header has been checked.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path);

  [[nodiscard]] const SafetensorsHeader& header() const { return header_; }
  [[nodiscard]] Tensor read(const TensorEntry& entry, Device device = {}) const;
  /// As `WeightFile::load` does.
  [[nodiscard]] Tensor load(const TensorEntry& entry, Device device) const;

 private:
  [[nodiscard]] StoredTensor place_of(const TensorEntry& entry) const;

  std::shared_ptr<WeightFile> file_;
  SafetensorsHeader header_;
  std::uint64_t data_start_ = 0;
};

}  // namespace plait::io
