// Reading and writing files. A command's results go through outputs.h.
#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace halyard::internal {

using Path = std::filesystem::path;

// Throws "cannot VERB 'PATH': WHY".
[[noreturn]] void cannot(const char* verb, const Path& path, int error = errno);

std::string read_file(const Path& path, size_t most_bytes = SIZE_MAX);
void write_file(const Path& path, const std::vector<std::string_view>& pieces);
// Returns errno, or 0 once the bytes are on the disk.
int write_to_disk(const Path& path, const std::vector<std::string_view>& pieces);

// Makes the file if need be, and adds a line with its ending, which is on the disk when this
// returns. It starts a line of its own, even after one that was cut short. Processes may do so at
// once.
void append_line(const Path& path, std::string_view line);

// Carries text from a child process. It has no name, so even a kill leaves nothing behind.
class UnnamedFile {
 public:
  UnnamedFile();
  ~UnnamedFile();
  UnnamedFile(const UnnamedFile&) = delete;
  UnnamedFile& operator=(const UnnamedFile&) = delete;

  void write(std::string_view text) const;
  std::string read() const;

  const int fd;  // above those that a child's streams get
};

// A new directory inside another. It is removed with all that it holds: by its destructor, or, if
// its process is killed, by the next one that is made in the same place.
class TemporaryDirectory {
 public:
  explicit TemporaryDirectory(const Path& parent);
  ~TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

  const Path& path() const { return path_; }

 private:
  Path path_;
  int lock_ = -1;  // tells other processes that it is in use
};

// 32 hexadecimal digits.
std::string digest(std::string_view text);

}  // namespace halyard::internal
