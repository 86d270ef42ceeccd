find_package(GTest QUIET)
plait_require("${GTest_FOUND}" GoogleTest "libgtest-dev libgmock-dev")

file(GLOB_RECURSE tests CONFIGURE_DEPENDS *_test.cc)
add_executable(plait_tests ${tests})
target_include_directories(plait_tests PRIVATE .)
target_compile_options(plait_tests PRIVATE -O0)
target_link_libraries(plait_tests PRIVATE plait_internal GTest::gmock_main OpenMP::OpenMP_CXX)
add_test(NAME plait_tests COMMAND plait_tests)

if(TARGET plait_cuda)
  add_subdirectory(cuda/shim)
endif()

# Their tests compile these themselves. This gives clang-tidy their flags.
add_library(compiled_by_tests OBJECT EXCLUDE_FROM_ALL install/mock_machine.cc install/neighbour.cc
  install/extension_user.cc install/faulty_extension.cc ${PROJECT_SOURCE_DIR}/example/extension/discounted_sum.cc)
target_include_directories(compiled_by_tests PRIVATE ${PROJECT_SOURCE_DIR}/example/extension)
target_link_libraries(compiled_by_tests PRIVATE OpenMP::OpenMP_CXX Plait::plait)
