#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "core/fail.h"
#include "engine/host.h"

namespace plait::io {

void fail_system_call(std::string_view action, int code) {
  fail(code == ENOENT ? ErrorKind::kFileNotFound : ErrorKind::kFile, "cannot {}: {}", action,
       std::generic_category().message(code));
}

Descriptor::Descriptor(const std::filesystem::path& path, int flags, unsigned mode,
                       std::string_view action)
    : number_(::open(path.c_str(), flags | O_CLOEXEC, mode)) {
  if (number_ < 0) fail_system_call(action);
}

Descriptor::~Descriptor() { ::close(number_); }

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const std::filesystem::path& path)
    : file_(path, O_RDONLY | O_NONBLOCK, 0, "open the file") {
  struct stat status = {};
  if (::fstat(file_.get(), &status) != 0) fail_system_call("inspect the file");
  if (S_ISDIR(status.st_mode)) fail_system_call("read the file", EISDIR);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::kFile, "it is not a regular file");
  size_ = status.st_size;
  modified_at_ = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

bool InputFile::has_changed() const {
  struct stat status = {};
  if (::fstat(file_.get(), &status) != 0) fail_system_call("inspect the file");
  return std::cmp_not_equal(status.st_size, size_) ||
         modified_at_ != decltype(modified_at_)(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> destination) const {
  if (destination.empty()) return;
  engine::wait_until([&] {
    const ssize_t count =
        ::pread(file_.get(), destination.data(), std::min(destination.size(), kChunkBytes),
                static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) return false;
    if (count < 0) fail_system_call("read the file");
    if (count == 0) fail(ErrorKind::kFile, "the file shrank while it was being read");
    offset += count;
    destination = destination.subspan(count);
    return destination.empty();
  });
}

}  // namespace plait::io
