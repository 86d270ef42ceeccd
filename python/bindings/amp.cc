#include "plait/amp.h"

#include "bindings/binding.h"
#include "bindings/mode_scopes.h"
#include "plait/autocast.h"
#include "tensor/autocast.h"

namespace plait::python {
namespace {

using amp::GradScaler;

const Binding kBinding([](Modules& modules) {
  py::module_ module = modules.root.def_submodule("amp", "What `plait.amp` wraps.");
  module.def("autocast_dtype", autocast_dtype,
             "The 16-bit dtype of the `autocast` that this thread is in, or None.");
  def_scope<AutocastMode, std::optional<DType>>(module, "autocast");
  py::class_<GradScaler>(module, "GradScaler")
      .def(py::init([](Device device, double init_scale, double growth_factor,
                       double backoff_factor, std::int64_t growth_interval, bool enabled) {
        return GradScaler(
            {device, init_scale, growth_factor, backoff_factor, growth_interval, enabled});
      }))
      .def("scale", &GradScaler::scale)
      .def("update", &GradScaler::update)
      .def("get_scale", &GradScaler::get_scale)
      .def("is_enabled", &GradScaler::is_enabled)
      .def("state_dict", &GradScaler::state_dict)
      .def("load_state_dict", &GradScaler::load_state_dict)
      // The optimizer's class may not be bound yet, and a signature could not name it.
      .def("unscale_",
           [](GradScaler& self, const py::object& optimizer) {
             self.unscale_(optimizer.cast<optim::Optimizer&>());
           })
      .def("begin_unscaled_step",
           [](GradScaler& self, const py::object& optimizer) {
             return self.begin_unscaled_step(optimizer.cast<optim::Optimizer&>());
           })
      .def("begin_step", [](GradScaler& self, const py::object& optimizer) {
        return or_none(self.begin_step(optimizer.cast<optim::Optimizer&>()));
      });
});

}  // namespace
}  // namespace plait::python
