#include "graph/static/signature.h"

#include <algorithm>

#include "core/fail.h"
#include "graph/static/trace.h"
#include "plait/autograd.h"
#include "plait/cuda.h"

namespace plait::graph {
namespace {

/// For each argument that shares memory with an earlier one: which, how far apart they start, and
/// the first that is the very same tensor.
std::vector<std::int64_t> aliasing_of(Inputs arguments) {
  std::vector<std::int64_t> aliasing;
  const std::vector<int> groups = overlap_groups(arguments);
  for (int i = 0; i < std::ssize(groups); ++i) {
    if (groups[i] == i) continue;
    const Tensor& own = arguments[i];
    const auto same =
        std::ranges::find_if(arguments, [&](const Tensor& other) { return other.is(own); });
    aliasing.insert(
        aliasing.end(),
        {i, groups[i], own.impl().geometry.offset - arguments[groups[i]].impl().geometry.offset,
         same - arguments.begin()});
  }
  return aliasing;
}

}  // namespace

TensorType TensorType::of(const Tensor& x) {
  return {x.dtype(), x.device(), x.shape(), x.strides(), x.requires_grad(), x.is_leaf()};
}

bool TensorType::fits(const Tensor& x) const {
  return x.dtype() == dtype && x.device() == device && x.shape() == shape &&
         x.strides() == strides && x.requires_grad() == requires_grad && x.is_leaf() == is_leaf;
}

std::string TensorType::describe() const {
  const char* tracking = is_leaf ? ", a tracked leaf" : ", tracked";
  return fmt::format("{} {} with strides {} on {}{}", dtype, shape, strides, device,
                     requires_grad ? tracking : "");
}

Signature::Modes Signature::Modes::current() {
  return {is_grad_enabled(), autocast_dtype(), cuda::get_tf32(), cuda::get_repeatable()};
}

Signature::Signature(Inputs arguments)
    : modes_(Modes::current()), aliasing_(aliasing_of(arguments)) {
  for (const Tensor& argument : arguments) types_.push_back(TensorType::of(argument));
}

bool Signature::fits(Inputs arguments) const {
  return modes_ == Modes::current() &&
         std::ranges::equal(types_, arguments, std::mem_fn(&TensorType::fits)) &&
         aliasing_ == aliasing_of(arguments);
}

std::string Signature::difference(Inputs arguments) const {
  if (types_.size() != arguments.size()) return "the number of tensor arguments changed";
  for (std::size_t i = 0; i < types_.size(); ++i) {
    if (!types_[i].fits(arguments[i])) {
      return fmt::format("tensor argument {} changed from {} to {}", i, types_[i].describe(),
                         TensorType::of(arguments[i]).describe());
    }
  }
  if (aliasing_ != aliasing_of(arguments)) return "the memory that the arguments share changed";
  return modes_ != Modes::current() ? "a mode such as no_grad or autocast changed" : "";
}

}  // namespace plait::graph
