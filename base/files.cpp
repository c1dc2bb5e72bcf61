#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"

namespace halyard::internal {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUnnamed = "a file in memory";
constexpr std::string_view kTemporary = ".halyard-XXXXXX";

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

int try_write(const Path& path, const std::vector<std::string_view>& pieces, bool to_disk) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file.fd < 0) return errno;
  for (const std::string_view piece : pieces) {
    if (const int error = write_all(file.fd, piece)) return error;
  }
  return to_disk && fdatasync(file.fd) != 0 && errno != EINVAL ? errno : 0;
}

// A host may have closed its standard streams, and then a new descriptor would be one of those.
int new_unnamed_file() {
  constexpr int kFirstFree = 10;
  const Descriptor file(memfd_create("halyard", MFD_CLOEXEC));
  return file.fd < 0 ? -1 : fcntl(file.fd, F_DUPFD_CLOEXEC, kFirstFree);
}

int open_directory(const Path& path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

// A lock ends with its process, so a temporary directory that can be locked has no owner.
void remove_abandoned_directories(const Path& parent) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    const std::string name = entry.path().filename();
    if (name.size() != kTemporary.size() ||
        !name.starts_with(kTemporary.substr(0, kTemporary.find('X'))))
      continue;
    const Descriptor directory(open_directory(entry));
    if (flock(directory.fd, LOCK_EX | LOCK_NB) == 0) fs::remove_all(entry, ignored);
  }
}

}  // namespace

void cannot(const char* verb, const Path& path, int error) {
  fail("cannot {} {}: {}", verb, quote(path.string()), std::strerror(error));
}

std::string read_file(const Path& path, size_t most_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.fd < 0) cannot("read", path);
  return read_all(file.fd, path, most_bytes);
}

void write_file(const Path& path, const std::vector<std::string_view>& pieces) {
  if (const int error = try_write(path, pieces, false)) cannot("write", path, error);
}

int write_to_disk(const Path& path, const std::vector<std::string_view>& pieces) {
  return try_write(path, pieces, true);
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

UnnamedFile::UnnamedFile() : fd(new_unnamed_file()) {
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
  remove_abandoned_directories(parent);
  // Until it is locked, another process may take it for abandoned.
  for (struct stat status{}; lock_ < 0 || stat(path_.c_str(), &status) != 0;) {
    if (lock_ >= 0) close(lock_);
    std::string name = parent / kTemporary;
    if (mkdtemp(name.data()) == nullptr) cannot("write in", parent);
    path_ = name;
    lock_ = open_directory(path_);
    if (lock_ < 0 && errno != ENOENT) cannot("write in", parent);
    while (flock(lock_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  close(lock_);
}

std::string digest(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace halyard::internal
