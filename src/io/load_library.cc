#include "plait/load_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstddef>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "core/fail.h"
#include "io/file.h"
#include "plait/extension/function.h"
#include "plait/extension/version_note.h"
#include "tensor/registration.h"

namespace plait {
namespace {

void check_within(const io::InputFile& file, std::uint64_t offset, std::uint64_t bytes) {
  if (offset > file.size() || bytes > file.size() - offset) {
    fail(ErrorKind::kValue, "it is not a shared library, or it is cut short");
  }
}

template <class Struct>
Struct read_struct(const io::InputFile& file, std::uint64_t offset) {
  check_within(file, offset, sizeof(Struct));
  Struct value;
  file.read(offset, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

/// The release that the library's `VersionNote` names, if it has one.
std::optional<std::string> version_of(const io::InputFile& file) {
  const auto header = read_struct<ElfW(Ehdr)>(file, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_type != ET_DYN) {
    fail(ErrorKind::kValue, "it is not a shared library");
  }
  const VersionNote own;
  const std::string_view start(reinterpret_cast<const char*>(&own), offsetof(VersionNote, version));
  std::optional<std::string> version;
  for (int i = 0; i < header.e_phnum; ++i) {
    const auto segment = read_struct<ElfW(Phdr)>(file, header.e_phoff + i * sizeof(ElfW(Phdr)));
    // The loader would map what is missing, and die of SIGBUS.
    check_within(file, segment.p_offset, segment.p_filesz);
    if (segment.p_type != PT_NOTE) continue;
    std::string notes(segment.p_filesz, '\0');
    file.read(segment.p_offset, std::as_writable_bytes(std::span(notes)));
    if (const std::size_t place = notes.find(start); place != std::string::npos) {
      const std::string padded = notes.substr(place + start.size(), own.version.size());
      version = padded.substr(0, padded.find('\0'));
    }
  }
  return version;
}

void check_version(const std::filesystem::path& path) {
  const std::optional<std::string> version = version_of(io::InputFile(path));
  if (!version) {
    fail(ErrorKind::kValue,
         "it is not a Plait extension, as none of its sources includes <plait/extension.h>");
  }
  if (*version != PLAIT_VERSION) {
    fail(ErrorKind::kValue,
         "it was built for Plait {}, but this is Plait {}; build it again against this release",
         *version, PLAIT_VERSION);
  }
}

void* open_library(const std::filesystem::path& path) {
  // A library's constructors run only once, so what went wrong in them is kept for later calls.
  static std::mutex mutex;
  static auto& problems = *new std::map<void*, std::string>;
  const std::lock_guard lock(mutex);

  void* library = nullptr;
  const std::string problem = first_registration_problem([&] {
    // With a bare file name, dlopen would search the system's folders.
    library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  });
  if (library == nullptr) fail(ErrorKind::kRuntime, "it does not load: {}", dlerror());
  const std::string& first = problems.try_emplace(library, problem).first->second;
  if (!first.empty()) throw Error(ErrorKind::kValue, first);
  return library;
}

/// A function belongs to the library that holds its documentation. That is true also if the program
/// or another extension had linked to the library already.
std::vector<const DeclaredFunction*> functions_of(void* library) {
  void* wanted = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&wanted));
  std::vector<const DeclaredFunction*> functions = DeclaredFunction::all();
  std::erase_if(functions, [&](const DeclaredFunction* function) {
    if (function->place() != PythonPlace::kExtension) return true;
    Dl_info info;
    void* home = nullptr;
    return dladdr1(function->doc().data(), &info, &home, RTLD_DL_LINKMAP) == 0 || home != wanted;
  });
  return functions;
}

}  // namespace

std::vector<const DeclaredFunction*> load_library(const std::filesystem::path& path) {
  return naming_errors(fmt::format("load_library '{}'", path.string()), [&] {
    check_version(path);
    std::vector<const DeclaredFunction*> functions = functions_of(open_library(path));
    if (functions.empty()) {
      fail(ErrorKind::kValue,
           "it declares no function. Use PLAIT_FUNCTION, and link to Plait's own libplait.so, not "
           "to a renamed copy such as auditwheel bundles");
    }
    for (const DeclaredFunction* function : functions) function->check();
    return functions;
  });
}

}  // namespace plait
