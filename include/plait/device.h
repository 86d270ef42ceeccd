#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace plait {

enum class DeviceType : std::uint8_t { kCpu, kCuda };
/// One more type is kept for Plait's own tests.
inline constexpr std::size_t kDeviceTypeCount = 3;
inline constexpr int kMaxDevicesPerType = 64;

/// Where a tensor lives and its operators run. The default is `cpu:0`.
class Device {
 public:
  constexpr Device() = default;
  Device(DeviceType type, std::int64_t index);
  /// Reads a name such as "cpu", "cpu:1" or "cuda:0".
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}

  [[nodiscard]] DeviceType type() const { return type_; }
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] bool is_cpu() const { return type_ == DeviceType::kCpu; }

  friend bool operator==(Device, Device) = default;

 private:
  DeviceType type_ = DeviceType::kCpu;
  std::uint8_t index_ = 0;
};

std::string to_string(DeviceType type);
std::string to_string(Device device);

}  // namespace plait
