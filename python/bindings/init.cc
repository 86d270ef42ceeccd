#include "plait/nn/init.h"

#include "bindings/binding.h"
#include "bindings/view_copies.h"

namespace plait::python {
/// A tensor to overwrite. A NumPy array will not do: its copy would be filled, and not the array.
struct FillTarget {
  Tensor tensor;
};
}  // namespace plait::python

template <>
struct pybind11::detail::type_caster<plait::python::FillTarget> {
  PYBIND11_TYPE_CASTER(plait::python::FillTarget, const_name("plait._C.Tensor"));

  bool load(handle object, bool /*convert*/) {
    return plait::python::is_tensor(object) && plait::python::load(object, value.tensor);
  }
};

namespace plait::python {
namespace {

template <class... Args, class... Names>
void def_initialiser(py::module_& module, const char* name,
                     Tensor (*initialiser)(const Tensor&, Args...), const char* doc,
                     const Names&... names) {
  module.def(
      name,
      [initialiser](const FillTarget& target, Args... args) {
        check_not_view_copy(target.tensor);
        return initialiser(target.tensor, args...);
      },
      doc, "tensor"_a, names...);
}

const Binding kBinding([](Modules& modules) {
  namespace init = nn::init;
  py::module_ module = modules.root.def_submodule("init", "The functions of `plait.nn.init`.");
  def_initialiser(module, "constant_", init::constant_, "Fills `tensor` with `val`.", "val"_a);
  def_initialiser(module, "zeros_", init::zeros_, "Fills `tensor` with zeros.");
  def_initialiser(module, "ones_", init::ones_, "Fills `tensor` with ones.");
  def_initialiser(module, "uniform_", init::uniform_, "Draws uniformly between `a` and `b`.",
                  "a"_a = 0.0, "b"_a = 1.0);
  def_initialiser(module, "normal_", init::normal_, "Draws from a normal distribution.",
                  "mean"_a = 0.0, "std"_a = 1.0);
  def_initialiser(module, "trunc_normal_", init::trunc_normal_,
                  "Draws from the part of a normal distribution that lies within [a, b].\n\n"
                  "The bounds are values, not multiples of `std`, and the interval must come "
                  "within six\ntimes `std` of the mean.",
                  "mean"_a = 0.0, "std"_a = 1.0, "a"_a = -2.0, "b"_a = 2.0);
  def_initialiser(module, "xavier_uniform_", init::xavier_uniform_,
                  "Draws uniformly, with the deviation `gain * sqrt(2 / (fan_in + fan_out))`.",
                  "gain"_a = 1.0);
  def_initialiser(module, "xavier_normal_", init::xavier_normal_,
                  "Draws normally, with the deviation `gain * sqrt(2 / (fan_in + fan_out))`.",
                  "gain"_a = 1.0);
  def_initialiser(module, "kaiming_uniform_", init::kaiming_uniform_,
                  "Draws uniformly, with the deviation `calculate_gain(nonlinearity, a) / "
                  "sqrt(fan)`.\n\n`mode` is 'fan_in' or 'fan_out'.",
                  "a"_a = 0.0, "mode"_a = "fan_in", "nonlinearity"_a = "leaky_relu");
  def_initialiser(module, "kaiming_normal_", init::kaiming_normal_,
                  "Draws normally, with the deviation `calculate_gain(nonlinearity, a) / "
                  "sqrt(fan)`.\n\n`mode` is 'fan_in' or 'fan_out'.",
                  "a"_a = 0.0, "mode"_a = "fan_in", "nonlinearity"_a = "leaky_relu");
  def_initialiser(module, "orthogonal_", init::orthogonal_,
                  "Draws orthonormal rows or columns, whichever are fewer, times `gain`.",
                  "gain"_a = 1.0);
  def_initialiser(module, "sparse_", init::sparse_,
                  "Draws a matrix normally, with the share `sparsity` of each column set to 0.",
                  "sparsity"_a, "std"_a = 0.01);
  def_initialiser(module, "eye_", init::eye_, "Fills a matrix with the identity.");
  def_initialiser(module, "dirac_", init::dirac_,
                  "Makes each group of a convolution pass its input on.", "groups"_a = 1);
  module.def("calculate_gain", init::calculate_gain,
             "The factor on a weight's scale that makes up for `nonlinearity`.\n\n"
             "`param` is the slope of 'leaky_relu', 0.01 by default.",
             "nonlinearity"_a, "param"_a = py::none());
});

}  // namespace
}  // namespace plait::python
