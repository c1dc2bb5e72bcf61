#include "dsl/internal/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <list>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "dsl/internal/text.h"

namespace halyard::internal {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUnnamed = "a file in memory";

[[noreturn]] void cannot(const char* verb, const Path& path, int error = errno) {
  fail("cannot {} {}: {}", verb, quote(path.string()), std::strerror(error));
}

struct Descriptor {
  explicit Descriptor(int fd) : fd(fd) {}
  ~Descriptor() {
    if (fd >= 0) close(fd);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  int fd;
};

std::string read_all(int fd, const Path& path, size_t most_bytes) {
  std::string content;
  std::array<char, 65536> block{};
  for (ssize_t n = 0; (n = read(fd, block.data(), block.size())) != 0;) {
    if (n < 0 && errno != EINTR) cannot("read", path);
    content.append(block.data(), std::max<ssize_t>(n, 0));
    if (content.size() > most_bytes)
      fail("{} is larger than {} bytes", quote(path.string()), most_bytes);
  }
  return content;
}

// Each returns errno, or 0.
int write_all(int fd, std::string_view rest) {
  while (!rest.empty()) {
    const ssize_t n = write(fd, rest.data(), rest.size());
    if (n < 0 && errno != EINTR) return errno;
    rest.remove_prefix(std::max<ssize_t>(n, 0));
  }
  return 0;
}

int try_write(const Path& path, const std::vector<std::string_view>& pieces) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file.fd < 0) return errno;
  for (const std::string_view piece : pieces) {
    if (const int error = write_all(file.fd, piece)) return error;
  }
  return 0;
}

// Renaming would replace a link, or a device, rather than write to it.
Path destination_of(const Path& path) {
  std::error_code ignored;
  Path destination = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  if (path.empty() || destination.empty() ||
      (fs::exists(destination, ignored) && !fs::is_regular_file(destination, ignored))) {
    fail("cannot write {}: it is not a regular file", quote(path.string()));
  }
  return destination;
}

}  // namespace

std::string read_file(const Path& path, size_t most_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.fd < 0) cannot("read", path);
  return read_all(file.fd, path, most_bytes);
}

void write_file(const Path& path, const std::vector<std::string_view>& pieces) {
  if (const int error = try_write(path, pieces)) cannot("write", path, error);
}

void append_line(const Path& path, std::string_view line) {
  const Descriptor file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (file.fd < 0) cannot("write", path);
  if (line.empty()) return;
  // Appending is not atomic on every file system. Not every one has locks either.
  flock(file.fd, LOCK_EX);
  const off_t size = lseek(file.fd, 0, SEEK_END);
  char last = '\n';
  if (size > 0 && pread(file.fd, &last, 1, size - 1) < 0) cannot("read", path);
  if (const int error = write_all(file.fd, (last == '\n' ? "" : "\n") + std::string(line)))
    cannot("write", path, error);
  if (fdatasync(file.fd) != 0 && errno != EINVAL) cannot("write", path);
}

UnnamedFile::UnnamedFile() : fd(memfd_create("halyard", MFD_CLOEXEC)) {
  if (fd < 0) cannot("create", kUnnamed);
}

UnnamedFile::~UnnamedFile() { close(fd); }

void UnnamedFile::write(std::string_view text) const {
  if (const int error = write_all(fd, text)) cannot("write", kUnnamed, error);
}

std::string UnnamedFile::read() const {
  lseek(fd, 0, SEEK_SET);
  return read_all(fd, kUnnamed, SIZE_MAX);
}

TemporaryDirectory::TemporaryDirectory(const Path& parent) {
  std::string name = (parent / ".halyard-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) cannot("write in", parent);
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void replace_files(const std::vector<OutputFile>& files) {
  std::list<TemporaryDirectory> staging;
  std::vector<std::pair<Path, Path>> moves;
  for (const OutputFile& file : files) {
    const Path destination = destination_of(file.path);
    moves.emplace_back(staging.emplace_back(destination.parent_path()).path() / "new", destination);
    if (const int error = try_write(moves.back().first, file.pieces))
      cannot("write", file.path, error);
  }
  for (const auto& [from, to] : moves) {
    if (rename(from.c_str(), to.c_str()) != 0) cannot("write", to);
  }
}

void check_writable(const Path& path) {
  const TemporaryDirectory trial(destination_of(path).parent_path());
}

std::string digest(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

Path cache_directory() {
  for (const auto& [variable, below] : {std::pair{"HALYARD_CACHE", ""},
                                        {"XDG_CACHE_HOME", "halyard"},
                                        {"HOME", ".cache/halyard"}}) {
    const char* value = getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    const Path directory = fs::absolute(Path(value) / below);
    std::error_code error;
    fs::create_directories(directory, error);
    if (error)
      within("the cache ($HALYARD_CACHE)", [&] { cannot("create", directory, error.value()); });
    return directory;
  }
  fail("set HALYARD_CACHE to a directory for compiled kernels");
}

Path cached(const std::string& name, const std::function<void(const Path&)>& make) {
  Path path = cache_directory() / name;
  if (fs::exists(path)) return path;
  const TemporaryDirectory directory(path.parent_path());
  make(directory.path());
  if (rename((directory.path() / name).c_str(), path.c_str()) != 0) cannot("write", path);
  return path;
}

}  // namespace halyard::internal
