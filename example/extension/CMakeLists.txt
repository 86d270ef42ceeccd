# An operator outside Plait's tree. docs/adding-an-operator.md explains it.
#
#   cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DPlait_DIR="$(plait cmake-dir)"
#   cmake --build build
#   python returns.py build/libdiscounted_sum.so

cmake_minimum_required(VERSION 3.22)
project(DiscountedSum LANGUAGES CXX)

find_package(Plait 0.1 REQUIRED)
add_library(discounted_sum SHARED discounted_sum.cc)
target_include_directories(discounted_sum PUBLIC .)
target_link_libraries(discounted_sum PUBLIC Plait::plait)
