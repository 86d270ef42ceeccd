// The interpreter's lock, signals, exceptions and exit, as the engine sees them.

#include <unistd.h>

#include "bindings/binding.h"
#include "engine/engine.h"
#include "engine/host.h"
#include "plait/error.h"

namespace plait::python {
namespace {

bool holds_interpreter() { return Py_IsInitialized() != 0 && PyGILState_Check() != 0; }

void* release_interpreter() { return holds_interpreter() ? PyEval_SaveThread() : nullptr; }

void reacquire_interpreter(void* state) {
  try {
    PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  } catch (...) {
    // Python ends a daemon thread that wakes during exit by unwinding it, which would abort in the
    // destructor that called this. The thread holds nothing, so it can sleep until the process
    // ends.
    for (;;) pause();
  }
}

void check_signals() {
  if (holds_interpreter() && PyErr_CheckSignals() != 0) throw py::error_already_set();
}

/// What one of PyTorch's spellings does counts as done by the line that called it.
engine::HostLine running_line() {
  PyFrameObject* frame = holds_interpreter() ? PyEval_GetFrame() : nullptr;
  // The stack keeps each frame alive, and each frame its code.
  while (frame != nullptr) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    Py_DECREF(code);
    static PyObject* const folder = PyUnicode_FromString("plait/_spellings/");
    if (PyUnicode_Contains(code->co_filename, folder) != 1)
      return {code, PyFrame_GetLineNumber(frame)};
    frame = PyFrame_GetBack(frame);
    Py_XDECREF(frame);
  }
  return {};
}

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kValue:
      return PyExc_ValueError;
    case ErrorKind::kType:
      return PyExc_TypeError;
    case ErrorKind::kIndex:
      return PyExc_IndexError;
    case ErrorKind::kZeroDivision:
      return PyExc_ZeroDivisionError;
    case ErrorKind::kMemory:
      return PyExc_MemoryError;
    case ErrorKind::kFile:
      return PyExc_OSError;
    case ErrorKind::kFileNotFound:
      return PyExc_FileNotFoundError;
    case ErrorKind::kRuntime:
      break;
  }
  return PyExc_RuntimeError;
}

void translate(std::exception_ptr exception) {
  try {
    std::rethrow_exception(std::move(exception));
  } catch (const Error& error) {
    // Messages quote paths, which need not be UTF-8.
    const auto message = py::reinterpret_steal<py::object>(PyUnicode_DecodeFSDefault(error.what()));
    py::set_error(exception_type(error.kind()), message);
  }
}

}  // namespace

void connect_interpreter() {
  engine::set_host_hooks({.release = release_interpreter,
                          .reacquire = reacquire_interpreter,
                          .check_interrupt = check_signals,
                          .line = running_line});
  py::register_local_exception_translator(translate);
  py::module_::import("atexit").attr("register")(py::cpp_function(engine::shut_down));
}

}  // namespace plait::python
