#include "plait/device.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/fail.h"
#include "core/testing.h"

namespace plait {
namespace {

constexpr std::array<std::string_view, kDeviceTypeCount> kTypeNames = {"cpu", "cuda", "sim"};

Device parse(std::string_view name) {
  const std::size_t colon = name.find(':');
  const auto* type = std::find(kTypeNames.begin(), kTypeNames.end(), name.substr(0, colon));
  std::int64_t index = 0;
  const auto device_type = static_cast<DeviceType>(type - kTypeNames.begin());
  bool valid = type != kTypeNames.end() && (device_type != kSimulatedDevice || is_testing());
  if (valid && colon != std::string_view::npos) {
    const auto [end, error] = std::from_chars(name.begin() + colon + 1, name.end(), index);
    valid = error == std::errc() && end == name.end();
  }
  if (!valid) {
    fail(ErrorKind::kValue, "'{}' is not a device; write one as 'cpu', 'cpu:1' or 'cuda:0'", name);
  }
  return {device_type, index};
}

}  // namespace

Device::Device(DeviceType type, std::int64_t index)
    : type_(type), index_(static_cast<std::uint8_t>(index)) {
  if (index < 0 || index >= kMaxDevicesPerType) {
    fail(ErrorKind::kValue, "device {}:{} does not exist; the index must be from 0 to {}",
         to_string(type), index, kMaxDevicesPerType - 1);
  }
}

Device::Device(std::string_view name) : Device(parse(name)) {}

std::string to_string(DeviceType type) {
  return std::string(kTypeNames.at(static_cast<std::size_t>(type)));
}

std::string to_string(Device device) {
  return fmt::format("{}:{}", to_string(device.type()), device.index());
}

}  // namespace plait
