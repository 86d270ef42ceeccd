# The C++ package, in which `find_package(Plait)` finds the target Plait::plait. `cmake --install`
# puts it under a prefix, and a wheel has it inside the Python package.

include(CMakePackageConfigHelpers)
if(SKBUILD)
  set(library_dir plait)
  set(include_dir plait/include)
  set(config_dir plait/cmake)
else()
  set(library_dir ${CMAKE_INSTALL_LIBDIR})
  set(include_dir ${CMAKE_INSTALL_INCLUDEDIR})
  set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Plait)
  install(FILES LICENSE TYPE DOC)
endif()

# No third-party header shows through the public ones, so the exported target is all the config needed.
install(TARGETS plait EXPORT Plait LIBRARY DESTINATION ${library_dir} INCLUDES DESTINATION ${include_dir})
install(EXPORT Plait NAMESPACE Plait:: FILE PlaitConfig.cmake DESTINATION ${config_dir})
write_basic_package_version_file(PlaitConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/PlaitConfigVersion.cmake DESTINATION ${config_dir})
install(DIRECTORY include/plait DESTINATION ${include_dir})

# The core looks for it in its own folder.
if(TARGET plait_cuda)
  install(TARGETS plait_cuda LIBRARY DESTINATION ${library_dir})
endif()
