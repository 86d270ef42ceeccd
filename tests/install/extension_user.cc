// A program that links to the example extension. test_extension.py checks what it prints.

#include <plait/compile.h>
#include <plait/load_library.h>
#include <plait/ops/creation.h>
#include <plait/symbol.h>

#include <cstdio>

#include "discounted_sum.h"

namespace {

using plait::Tensor;

void print(const char* name, const Tensor& x) {
  std::printf("%s", name);
  for (const double value : x.to_vector<double>()) std::printf(" %.17g", value);
  std::printf("\n");
}

}  // namespace

/// Its arguments are the extension, a graph to load and a graph to save.
int main(int /*argc*/, char** argv) {
  const Tensor x = plait::linspace(-1, 2, 5, {.dtype = plait::float64, .requires_grad = true});
  double decay = 0.9;
  const auto function = [&](const Tensor& input) { return example::discounted_sum(input, decay); };
  print("eager", function(x));
  function(x).sum().backward();
  print("gradient", x.grad());

  auto compiled = plait::compile(function);
  auto replayed = plait::compile(function, {.is_static = true});
  print("compiled", compiled(x));
  print("static", replayed(x));
  decay = 0.3;
  print("changed", compiled(x));

  print("loaded", plait::Graph::load(argv[2])(x));
  const Tensor input = plait::sym::var("x", {plait::Dim::symbol("length")}, plait::float64);
  plait::Graph({function(input)}).save(argv[3]);
  return plait::load_library(argv[1]).size() == 1 ? 0 : 1;
}
