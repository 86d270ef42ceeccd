#include <pybind11/functional.h>

#include "bindings/binding.h"
#include "kvstore/reducer.h"
#include "optim/blend.h"
#include "plait/optim/adagrad.h"
#include "plait/optim/adam.h"
#include "plait/optim/clip_grad.h"
#include "plait/optim/lamb.h"
#include "plait/optim/lr_scheduler.h"
#include "plait/optim/muon.h"
#include "plait/optim/rmsprop.h"
#include "plait/optim/sgd.h"

namespace plait::python {
namespace {

using optim::GroupOptions;
using optim::Hyperparameters;
using optim::Optimizer;
using optim::ParamGroup;

void bind_optimizer(const py::module_& module) {
  py::class_<GroupOptions>(module, "GroupOptions").def(py::init<TensorList, Hyperparameters>());
  py::class_<ParamGroup>(module, "ParamGroup")
      .def("hyperparameters", &ParamGroup::hyperparameters)
      .def("set", &ParamGroup::set)
      .def("set_from", &ParamGroup::set_from)
      .def_readwrite("initial_lr", &ParamGroup::initial_lr);
  py::class_<Optimizer>(module, "Optimizer")
      .def("step",
           [](Optimizer& self, const std::optional<Tensor>& grad_scale) {
             self.step(or_undefined(grad_scale));
           })
      .def("connect", &Optimizer::connect)
      .def("set_deferring",
           [](Optimizer& self, bool is_on) {
             return self.reducer() && self.reducer()->set_deferring(is_on);
           })
      .def("serve",
           [](Optimizer& self, const kvstore::KVStore& store) { store.set_optimizer(self); })
      .def("zero_grad", &Optimizer::zero_grad)
      .def("add_param_group", &Optimizer::add_param_group,
           py::return_value_policy::reference_internal)
      .def("param_group", &Optimizer::param_group, py::return_value_policy::reference_internal)
      .def("defaults", &Optimizer::defaults)
      .def_property("lr", &Optimizer::lr, &Optimizer::set_lr)
      .def("state_dict", &Optimizer::state_dict)
      .def("load_state_dict", &Optimizer::load_state_dict);
}

/// Binds a constructor whose arguments after the groups are the fields of `Options`, in order.
template <class Class, class Options, class... Fields>
void bind_rule(const py::module_& module, const char* name) {
  py::class_<Class, Optimizer>(module, name)
      .def(py::init([](const std::vector<GroupOptions>& groups, Fields... fields) {
        return std::make_unique<Class>(groups, Options{std::move(fields)...});
      }));
}

void bind_schedules(const py::module_& module) {
  using namespace optim::lr_scheduler;  // NOLINT(google-build-using-namespace)
  using Count = std::optional<std::int64_t>;
  using Numbers = const std::vector<double>&;
  using Steps = const std::vector<std::int64_t>&;
  const py::keep_alive<1, 2> keep_optimizer;
  py::class_<LRScheduler>(module, "LRScheduler")
      .def("step", &LRScheduler::step)
      .def("get_last_lr", &LRScheduler::get_last_lr)
      .def("last_epoch", &LRScheduler::last_epoch)
      .def("state_dict", &LRScheduler::state_dict)
      .def("load_state_dict", &LRScheduler::load_state_dict);
  py::class_<StepLR, LRScheduler>(module, "StepLR")
      .def(py::init<Optimizer&, std::int64_t, double, std::int64_t>(), keep_optimizer);
  py::class_<MultiStepLR, LRScheduler>(module, "MultiStepLR")
      .def(py::init<Optimizer&, Steps, double, std::int64_t>(), keep_optimizer);
  py::class_<ExponentialLR, LRScheduler>(module, "ExponentialLR")
      .def(py::init<Optimizer&, double, std::int64_t>(), keep_optimizer);
  py::class_<ConstantLR, LRScheduler>(module, "ConstantLR")
      .def(py::init<Optimizer&, double, std::int64_t, std::int64_t>(), keep_optimizer);
  py::class_<LinearLR, LRScheduler>(module, "LinearLR")
      .def(py::init<Optimizer&, double, double, std::int64_t, std::int64_t>(), keep_optimizer);
  py::class_<SequentialLR, LRScheduler>(module, "SequentialLR")
      .def(py::init<Optimizer&, std::vector<const LRScheduler*>, Steps, std::int64_t>(),
           keep_optimizer, py::keep_alive<1, 3>());
  py::class_<CosineAnnealingLR, LRScheduler>(module, "CosineAnnealingLR")
      .def(py::init<Optimizer&, double, double, std::int64_t>(), keep_optimizer);
  py::class_<LambdaLR, LRScheduler>(module, "LambdaLR")
      .def(py::init<Optimizer&, std::vector<LambdaLR::Function>, std::int64_t>(), keep_optimizer);
  py::class_<OneCycleOptions>(module, "OneCycleOptions")
      .def(py::init<Count, Count, Count, double, std::string, bool, Numbers, Numbers, double,
                    double, bool, std::int64_t>());
  py::class_<OneCycleLR, LRScheduler>(module, "OneCycleLR")
      .def(py::init<Optimizer&, Numbers, const OneCycleOptions&>(), keep_optimizer);
}

const Binding kBinding([](Modules& modules) {
  py::module_ module = modules.root.def_submodule("optim", "What `plait.optim` wraps.");
  bind_optimizer(module);
  using Betas = std::array<double, 2>;
  bind_rule<optim::SGD, optim::SGDOptions, double, double, double, double, bool, bool>(module,
                                                                                       "SGD");
  bind_rule<optim::Adam, optim::AdamOptions, double, Betas, double, double, bool, bool, bool>(
      module, "Adam");
  bind_rule<optim::AdamW, optim::AdamWOptions, double, Betas, double, double, bool, bool>(module,
                                                                                          "AdamW");
  bind_rule<optim::RMSprop, optim::RMSpropOptions, double, double, double, double, double, bool,
            bool>(module, "RMSprop");
  bind_rule<optim::Adagrad, optim::AdagradOptions, double, double, double, double, double, bool>(
      module, "Adagrad");
  bind_rule<optim::LAMB, optim::LAMBOptions, double, Betas, double, double>(module, "LAMB");
  bind_rule<optim::Muon, optim::MuonOptions, double, double, double, bool, std::array<double, 3>,
            double, std::int64_t, std::string>(module, "Muon");
  bind_schedules(module);
  module.def("checked_decay", optim::checked_decay);
  module.def("update_averages", optim::update_averages);
  module.def("clip_grad_norm_", nn::utils::clip_grad_norm_);
  module.def("clip_grad_value_", nn::utils::clip_grad_value_);
});

}  // namespace
}  // namespace plait::python
