find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
if(CMAKE_CROSSCOMPILING)
  # FindPython leaves this empty here, and the extension's name would not tell its architecture.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_config_var('SOABI'))"
                  OUTPUT_VARIABLE Python_SOABI OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
                OUTPUT_VARIABLE pybind11_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 3.1 CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cc)
Python_add_library(_C MODULE WITH_SOABI ${bindings})
target_link_libraries(_C PRIVATE plait_internal pybind11::headers)
target_include_directories(_C PRIVATE .)
target_compile_options(_C PRIVATE -Os)
target_link_options(_C PRIVATE -Wl,--version-script=${PROJECT_SOURCE_DIR}/cmake/python_exports.map)
# A RUNPATH would hide the interpreter's own search path, and with it conda's newer libstdc++.
target_link_options(_C PRIVATE -Wl,--disable-new-dtags)
set_target_properties(_C PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN)

# Most of the time for a file of bindings goes to pybind11's own code, so several share one. Each
# file's `kBinding` then needs a name of its own.
set_target_properties(_C PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 7 UNITY_BUILD_UNIQUE_ID kBinding)

# Calls of declared functions go through these, so they are built for speed and not size.
set_source_files_properties(bindings/declared_functions.cc bindings/passed_values.cc bindings/array_api.cc
                            bindings/value_types.cc bindings/tensor_type.cc bindings/tensor_operators.cc
                            PROPERTIES COMPILE_OPTIONS -O2)
# So are these, which run for each sample or batch of a loader.
set_source_files_properties(bindings/sample_generators.cc bindings/sample_keeper.cc bindings/stack_samples.cc
                            bindings/batch_tensors.cc bindings/pixels.cc PROPERTIES COMPILE_OPTIONS -O2)

# A development build puts the extension into the source package, so that Python edits need no build.
if(SKBUILD)
  set(package_dir ${CMAKE_CURRENT_BINARY_DIR}/plait)
else()
  set(package_dir ${CMAKE_CURRENT_SOURCE_DIR}/plait)
endif()
set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_dir})

file(GLOB spellings CONFIGURE_DEPENDS plait/_spellings/*.py)
add_custom_command(OUTPUT ${package_dir}/_C/__init__.pyi
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/generate_stubs.py ${package_dir}
  DEPENDS _C ${PROJECT_SOURCE_DIR}/tools/generate_stubs.py ${PROJECT_SOURCE_DIR}/tools/spelling_stubs.py
          ${spellings}
  COMMENT "Generating type stubs")
add_custom_target(stubs ALL DEPENDS ${package_dir}/_C/__init__.pyi)

if(SKBUILD)
  install(TARGETS _C LIBRARY DESTINATION plait)
  install(DIRECTORY ${package_dir}/_C DESTINATION plait)
elseif(NOT CMAKE_CROSSCOMPILING)
  # So that `plait.cmake_dir()` leads to this build, as a wheel's leads to its own files.
  export(EXPORT Plait NAMESPACE Plait:: FILE ${package_dir}/cmake/PlaitConfig.cmake)
  file(COPY ${PROJECT_BINARY_DIR}/PlaitConfigVersion.cmake DESTINATION ${package_dir}/cmake)
endif()
