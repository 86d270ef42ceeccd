// Declarations, as an extension makes them.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "plait/error.h"
#include "plait/extension/function.h"
#include "plait/graph.h"
#include "plait/ops/elementwise.h"
#include "support/temporary_folder.h"

namespace plait {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor affine(const Tensor& x, const Tensor& shift, double scale, const Ints& shape) {
  PLAIT_FUNCTION(affine, "tests.affine(x, shift=None, *, scale=2, shape=(-1,))", "A doc.", x, shift,
                 scale, shape);
  const Tensor scaled = (x * scale).reshape(Shape(shape.begin(), shape.end()));
  return shift.defined() ? scaled + shift : scaled;
}

Tensor misdeclared(const Tensor& x, double scale) {
  PLAIT_FUNCTION(misdeclared, "tests.misdeclared(x)", "", x, scale);
  return x * scale;
}

/// Declares `affine` again, as a library that is loaded now would.
const DeclaredFunction& declare_affine(std::string_view signature) {
  return DeclaredFunction::declare(
      detail::Callee<affine>::declare<PythonPlace::kExtension, true>(signature, ""));
}

TEST(DeclaredFunction, IsRegisteredBeforeItsFirstCall) {
  const DeclaredFunction& function = DeclaredFunction::node_named("tests.affine");
  EXPECT_EQ(function.place(), PythonPlace::kExtension);
  EXPECT_EQ(function.doc(), "A doc.");
  std::vector<std::string> parameters;
  for (const auto& each : function.parameters()) {
    parameters.push_back((each.is_keyword_only ? "keyword " : "") + each.name +
                         (each.stored_default ? "=" + to_string(*each.stored_default) : ""));
  }
  EXPECT_THAT(parameters,
              ElementsAre("x", "shift=None", "keyword scale=2.0", "keyword shape=(-1)"));
}

TEST(DeclaredFunction, IsOneNodeOfASavedGraph) {
  const TemporaryFolder folder;
  Graph({affine(sym::var("x", {1, 2}), ones({2}), 3, {2})}).save(folder.path() / "affine.plait");
  Graph graph = Graph::load(folder.path() / "affine.plait");
  EXPECT_THAT(graph.summary(), HasSubstr("tests.affine"));
  EXPECT_THAT(graph(asarray<float>({1, 2}).reshape({1, 2})).to_vector<float>(), ElementsAre(4, 7));
}

TEST(DeclaredFunction, ListsThoseDeclaredSinceACount) {
  const std::size_t before = DeclaredFunction::count();
  const DeclaredFunction& added = declare_affine("tests.added(x, shift, scale, shape)");
  EXPECT_THAT(DeclaredFunction::all(before), ElementsAre(&added));
}

TEST(DeclaredFunction, ABadDeclarationIsReportedByCheck) {
  const std::vector<std::pair<std::string_view, std::string>> cases = {
      {"softmax(x, shift, scale, shape)", "another function is already named 'softmax'"},
      {"f(x, shift)", "it names 2 parameters, but the C++ function takes 4"},
      {"f(x, shift, scale=pi, shape=1)", "a number, a string or a tuple at 'pi, shape=1)'"},
      {"f(x, shift, scale=1..0, shape=1)", "at '1..0"},
      {"f(x, shift, scale='two', shape=1)", "scale: the argument 'two' is not of the type"},
      {"f(x, shift, scale='two, shape=1)", "a closed string"},
      {"f(x, shift=0, scale=1, shape=1)", "shift: the argument 0 is not of the type"},
      {"f(x, shift=None, scale, shape)", "'scale' has no default, but follows"},
      {"f(x, x, scale, shape)", "two parameters are named 'x'"},
      {"f(x, shift, scale: Tensor | None, shape)", "scale: it is no Tensor"},
      {"f(x, shift, *scale, shape)", "only a TensorList or a Shape"},
      {"f(x, shift, scale, shape", "expected ',' or ')'"},
      {"f(x, shift, scale, shape) -> Tensor", "expected the end"},
      {"", "expected a name"},
  };
  for (const auto& [signature, problem] : cases) {
    const DeclaredFunction& function = declare_affine(signature);
    EXPECT_THAT([&] { function.check(); }, ThrowsMessage<Error>(HasSubstr(problem))) << signature;
  }
  EXPECT_THROW(DeclaredFunction::node_named("f"), Error);
  EXPECT_EQ(DeclaredFunction::node_named("softmax").place(), PythonPlace::kFunctional);
}

TEST(DeclaredFunction, ABadlyDeclaredFunctionRunsButIsRefusedOnSymbols) {
  EXPECT_EQ(misdeclared(ones({}), 2).item<float>(), 2);
  EXPECT_THAT([] { misdeclared(sym::var("x", {2}), 2); },
              ThrowsMessage<Error>(HasSubstr("\"tests.misdeclared(x)\" is invalid")));
}

}  // namespace
}  // namespace plait
