#include <gtest/gtest.h>

#include <cstdlib>

#include "plait/device.h"
#include "plait/error.h"

namespace plait {
namespace {

const int kTestingEnabled = setenv("PLAIT_TESTING", "1", /*overwrite=*/0);

TEST(Environment, OnlyTestsReachTheSimulatedAccelerator) {
  unsetenv("PLAIT_TESTING");
  EXPECT_THROW(Device("sim:0"), Error);
  setenv("PLAIT_TESTING", "1", /*overwrite=*/1);
  EXPECT_EQ(to_string(Device("sim:0")), "sim:0");
}

}  // namespace
}  // namespace plait
