// Files that are written whole or not at all, and the cache of things compiled.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace halyard::internal {

using Path = std::filesystem::path;

std::string read_file(const Path& path, size_t most_bytes = SIZE_MAX);
void write_file(const Path& path, const std::vector<std::string_view>& pieces);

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

  const int fd;
};

// A new directory inside another. It is removed with all that it holds.
class TemporaryDirectory {
 public:
  explicit TemporaryDirectory(const Path& parent);
  ~TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

  const Path& path() const { return path_; }

 private:
  Path path_;
};

// Writes files beside their destinations, and moves them there only when all are complete.
struct OutputFile {
  Path path;
  std::vector<std::string_view> pieces;
};
void replace_files(const std::vector<OutputFile>& files);
// Throws what that would, if it can be told beforehand.
void check_writable(const Path& path);

// 32 hexadecimal digits.
std::string digest(std::string_view text);

// $HALYARD_CACHE, or halyard/ under $XDG_CACHE_HOME or ~/.cache.
Path cache_directory();

// The cache's file of this name. If there is none, `make` writes it in the directory that it is
// given. Processes may race to make the same file: both succeed.
Path cached(const std::string& name, const std::function<void(const Path& directory)>& make);

}  // namespace halyard::internal
