// An IDX file is two zero bytes, a code for the element type, the number of axes, each axis's
// length in 4 big-endian bytes, and then the elements, row-major.

#include "io/idx.h"

#include <zlib.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <system_error>
#include <vector>

#include "core/fail.h"
#include "engine/host.h"
#include "io/file.h"
#include "plait/ops/creation.h"
#include "tensor/tensor_impl.h"

namespace plait::io {
namespace {

using Bytes = std::vector<std::uint8_t>;

constexpr std::uint8_t kUnsignedByteCode = 0x08;

/// zlib passes a file that is not gzipped through unchanged.
class GzipFile {
 public:
  explicit GzipFile(const std::filesystem::path& path) : file_(gzopen(path.c_str(), "rbe")) {
    if (!file_) fail_system_call("open the file");
  }

  /// The next `most` bytes, or all that are left. Up to `likely` bytes are read with no regrowth.
  Bytes read(std::size_t most, std::size_t likely = 0) {
    Bytes bytes;
    bytes.reserve(std::min(most, likely));
    engine::wait_until([&] {
      const std::size_t start = bytes.size();
      const std::size_t wanted = std::min(most - start, kChunkBytes);
      bytes.resize(start + wanted);
      const int count = gzread(file_.get(), bytes.data() + start, static_cast<unsigned>(wanted));
      check_status();
      bytes.resize(start + count);
      return bytes.size() == most || bytes.size() < start + wanted;
    });
    return bytes;
  }

 private:
  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };

  void check_status() const {
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) fail_system_call("read the file");
    if (status == Z_MEM_ERROR) fail_system_call("read the file", ENOMEM);
    if (status == Z_BUF_ERROR) fail(ErrorKind::kValue, "the gzip data is truncated");
    if (status != Z_OK) fail(ErrorKind::kValue, "the gzip data is damaged");
  }

  std::unique_ptr<gzFile_s, Close> file_;
};

Shape read_shape(GzipFile& file) {
  const Bytes magic = file.read(4);
  if (magic.size() < 4 || magic[0] != 0 || magic[1] != 0) {
    fail(ErrorKind::kValue, "this is not an IDX file");
  }
  if (magic[2] != kUnsignedByteCode) {
    fail(ErrorKind::kValue, "its elements have the IDX type {:#04x}, not unsigned bytes ({:#04x})",
         magic[2], kUnsignedByteCode);
  }
  Shape shape;
  for (int axis = 0; axis < magic[3]; ++axis) {
    const Bytes digits = file.read(4);
    if (digits.size() < 4) fail(ErrorKind::kValue, "the file is truncated inside its header");
    std::int64_t length = 0;
    for (const std::uint8_t digit : digits) length = length * 256 + digit;
    shape.push_back(length);
  }
  check_shape(shape);
  return shape;
}

/// A generous guess at the file's unpacked size. A damaged header may claim any size.
std::size_t likely_bytes(const std::filesystem::path& path) {
  constexpr std::size_t kGoodCompression = 8;
  constexpr std::size_t kLargestGuess = std::size_t{1} << 30;
  std::error_code unknown;
  const std::size_t size = std::filesystem::file_size(path, unknown);
  return unknown ? 0 : std::min(kGoodCompression * size, kLargestGuess);
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
  return naming_errors(fmt::format("'{}'", path.string()), [&] {
    GzipFile file(path);
    const Shape shape = read_shape(file);
    const auto count = static_cast<std::size_t>(shape.numel().value());
    // Asking for one byte more takes zlib to the end of the stream, where its checksum is.
    const Bytes values = file.read(count + 1, likely_bytes(path));
    if (values.size() < count) {
      fail(ErrorKind::kValue, "the file is truncated: it holds {} of the {} values of shape {}",
           values.size(), count, shape);
    }
    if (values.size() > count) {
      fail(ErrorKind::kValue, "the file holds more than the {} values of shape {}", count, shape);
    }
    return asarray(values, shape);
  });
}

}  // namespace plait::io
