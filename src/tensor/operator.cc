#include "plait/extension/operator.h"

#include <algorithm>
#include <mutex>

#include "core/fail.h"
#include "core/process_mutex.h"
#include "core/type_name.h"

namespace plait {
namespace {

/// `process_mutex` guards it, as an extension may be loaded at any time.
std::vector<const Operator*>& registry() {
  static auto& operators = *new std::vector<const Operator*>;
  return operators;
}

}  // namespace

Operator::Operator(const OperatorSpec& spec) : OperatorSpec(spec) {
  kernels_[static_cast<std::size_t>(DeviceType::kCpu)] = cpu;
  const std::lock_guard lock(process_mutex());
  registry().push_back(this);
}

std::vector<const Operator*> all_operators() {
  const std::lock_guard lock(process_mutex());
  return registry();
}

KernelRegistration::KernelRegistration(DeviceType type,
                                       std::initializer_list<std::string_view> operator_names,
                                       const DeviceKernel& kernel) {
  const std::vector<const Operator*> operators = all_operators();
  for (const std::string_view name : operator_names) {
    // An extension registers its kernel after its own operator, so the latest is the one meant.
    const auto found =
        std::ranges::find(operators.rbegin(), operators.rend(), name, &Operator::name);
    if (found == operators.rend()) fail(ErrorKind::kValue, "there is no operator '{}'", name);
    (*found)->kernels_[static_cast<std::size_t>(type)] = kernel;
  }
}

void Attributes::throw_wrong_type(const std::type_info& wanted) const {
  fail(ErrorKind::kType, "the attributes must be of type {}, not {}", type_name(wanted),
       type_ != nullptr ? type_name(type_->id) : "none");
}

std::int64_t operand_bytes(const KernelCall& call) {
  std::int64_t total = 0;
  for (const Buffer& input : call.inputs) total += input.numel() * itemsize(input.dtype);
  for (const Buffer& output : call.outputs) total += output.numel() * itemsize(output.dtype);
  return total;
}

}  // namespace plait
