#pragma once

#include <string_view>
#include <vector>

namespace plait::graph {

/// Format 1 stored a call's arguments by position. These are their names, in that order. Throws if
/// format 1 had no such function.
std::vector<std::string_view> format1_parameters(std::string_view function);

}  // namespace plait::graph
