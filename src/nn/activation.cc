#include "plait/nn/activation.h"

#include "nn/layer_support.h"
#include "plait/nn/init.h"

namespace plait::nn {

PReLU::PReLU(std::int64_t num_parameters, const PReLUOptions& options)
    : weight(register_parameter("weight", blank_state("PReLU", {num_parameters}, options))),
      init_(options.init) {
  reset_parameters();
}
void PReLU::reset_parameters() const { init::constant_(weight, init_); }

}  // namespace plait::nn
