// What NVIDIA's own libraries ask of the driver in a dry run, where they load kernels that never
// run. They also need every other function to exist, so CMakeLists.txt defines those as
// `shim_idle`.

#include <string_view>

#include "driver.h"

extern "C" CUresult shim_idle() { return shim::is_dry() ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED; }

namespace {

template <class Handle>
CUresult give_any(Handle* handle) {
  static char any;
  *handle = reinterpret_cast<Handle>(&any);
  return shim_idle();
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

/// Only the CUDA runtime inside each library looks functions up in this way.
CUresult cuGetProcAddress(const char* name, void** function, int /*version*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* status) {
  *function = reinterpret_cast<void*>(&shim_idle);
  if (std::string_view(name) == "cuGetProcAddress")
    *function = reinterpret_cast<void*>(&cuGetProcAddress);
  if (std::string_view(name) == "cuDriverGetVersion")
    *function = reinterpret_cast<void*>(&cuDriverGetVersion);
  if (std::string_view(name) == "cuGetExportTable")
    *function = reinterpret_cast<void*>(&cuGetExportTable);
  if (status != nullptr) *status = CU_GET_PROC_ADDRESS_SUCCESS;
  return shim_idle();
}

/// The runtime needs these private tables to start, and without them finds no GPU.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

[[gnu::weak]] CUresult cuCtxGetCurrent(CUcontext* context) { return give_any(context); }

CUresult cuLibraryLoadData(CUlibrary* library, const void* /*code*/, CUjit_option* /*options*/,
                           void** /*values*/, unsigned /*count*/,
                           CUlibraryOption* /*library_options*/, void** /*library_values*/,
                           unsigned /*library_count*/) {
  return give_any(library);
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary /*library*/, const char* /*name*/) {
  return give_any(kernel);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
