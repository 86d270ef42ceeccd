#pragma once

#include <filesystem>
#include <vector>

namespace plait {

class DeclaredFunction;

/// Loads an extension's shared library, so that graphs can call its functions, and returns those.
/// A program that links to the extension and calls it needs no such call.
///
/// This runs the library's code, so you must trust it. The library stays loaded, and loading it
/// again changes nothing. Throws if it is no extension, was built for another release of Plait, or
/// uses the name of an operator or a function that exists already.
std::vector<const DeclaredFunction*> load_library(const std::filesystem::path& path);

}  // namespace plait
