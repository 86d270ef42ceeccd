// What only Plait's own tests and tools use. Without their variable, the submodule does not exist.

#include "core/testing.h"

#include <map>

#include "backend/cpu/micro_kernel.h"
#include "backend/cpu/threads.h"
#include "backend/cuda_backend.h"
#include "bindings/binding.h"
#include "engine/engine.h"
#include "tensor/invocation.h"

namespace plait::python {
namespace {

class CallCounter final : public Mode {
 public:
  Outputs handle(Invocation& call) override {
    ++counts[call.op.name];
    return call.proceed();
  }

  std::map<std::string_view, std::uint64_t> counts;
};

std::map<std::string_view, std::uint64_t> operator_calls() {
  thread_local CallCounter counter;
  mode_at(Level::kCounting) = &counter;
  for (const Operator* op : all_operators()) counter.counts.try_emplace(op->name, 0);
  return counter.counts;
}

py::list describe_operators() {
  constexpr std::array kAutocastNames = {"", "16-bit", "float32"};
  cuda::backend();
  py::list described;
  for (const Operator* op : all_operators()) {
    described.append(
        py::dict("name"_a = op->name, "is_view"_a = op->is_view(),
                 "is_formula"_a = op->as_formula != nullptr,
                 "widens_halves"_a = op->kernel_on(DeviceType::kCpu).widens_halves,
                 "takes_bfloat16"_a = op->kernel_on(DeviceType::kCpu).takes_bfloat16,
                 "has_cuda_kernel"_a = op->kernel_on(DeviceType::kCuda).run != nullptr,
                 "is_composed"_a = op->composed != nullptr,
                 "autocast"_a = kAutocastNames.at(static_cast<std::size_t>(op->autocast))));
  }
  return described;
}

const Binding kBinding([](Modules& modules) {
  if (!is_testing()) return;
  py::module_ module = modules.root.def_submodule("testing", "For Plait's own tests.");
  module.def("operator_calls", operator_calls,
             "How often this thread has invoked each operator since it first asked.");
  module.def("describe_operators", describe_operators,
             "A dict for each registered operator. It needs a build with CUDA, but no GPU.");
  module.def("widest_tile", cpu::widest_tile);
  module.def("pretend_processors", cpu::pretend_processors,
             "Uses this many threads whatever the machine has, or with 0 its own number again.",
             "count"_a, "in_turn"_a = false);
  module.def(
      "switch_engine",
      [](bool serial) {
        engine::switch_engine(serial ? engine::EngineKind::kSerial : engine::EngineKind::kThreaded);
      },
      "Drains the engine and replaces it. No other thread may be using Plait.", "serial"_a);
});

}  // namespace
}  // namespace plait::python
