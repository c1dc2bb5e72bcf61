#include "base/cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <optional>

#include "base/text.h"

namespace halyard::internal {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestBytes = 32;
constexpr int64_t kDefaultMegabytes = 1000, kMegabyte = 1'000'000;
// A job that is running, here or in another process, may still need an entry that is this new.
constexpr std::chrono::hours kMayBeInUse(1);

Path created(Path directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (error)
    within("the cache ($HALYARD_CACHE)", [&] { cannot("create", directory, error.value()); });
  return directory;
}

std::string digest_of(const Path& entry, std::string_view content) {
  return digest(entry.filename().string() + digest(content));
}

std::optional<std::string> intact_content(const Path& entry) {
  try {
    const std::string bytes = read_file(entry);
    std::string content = bytes.substr(0, bytes.size() - std::min(bytes.size(), kDigestBytes));
    if (bytes.ends_with(digest_of(entry, content))) return content;
  } catch (const Error&) {
    return {};
  }
  return {};
}

// The directory may have been shared with other files.
bool is_entry(const Path& path) {
  const std::string stem = path.stem(), extension = path.extension();
  const std::string key = stem.substr(stem.rfind('_') + 1);
  return (extension == ".o" || extension == ".so" || extension == ".a") &&
         key.size() == kDigestBytes && key.find_first_not_of("0123456789abcdef") == key.npos;
}

struct Entry {
  fs::file_time_type used;
  uint64_t bytes;
  Path path;
};

std::vector<Entry> entries() {
  std::vector<Entry> all;
  for (const fs::directory_entry& file : fs::directory_iterator(cache_directory())) {
    if (!is_entry(file)) continue;
    // Another process may have just removed it.
    std::error_code error;
    Entry entry{file.last_write_time(error), file.file_size(error), file};
    if (!error) all.push_back(std::move(entry));
  }
  return all;
}

// The least recently used go first.
void trim(uint64_t limit) {
  std::vector<Entry> all = entries();
  std::ranges::sort(all, std::greater(), &Entry::used);
  const auto recent = fs::file_time_type::clock::now() - kMayBeInUse;
  std::error_code ignored;
  for (uint64_t total = 0; const Entry& entry : all) {
    total += entry.bytes;
    if (total > limit && entry.used < recent) fs::remove(entry.path, ignored);
  }
}

}  // namespace

Path cache_directory() {
  for (const auto& [variable, below] : {std::pair{"HALYARD_CACHE", ""},
                                        {"XDG_CACHE_HOME", "halyard"},
                                        {"HOME", ".cache/halyard"}}) {
    const char* value = getenv(variable);
    if (value != nullptr && *value != '\0') return created(fs::absolute(Path(value) / below));
  }
  fail("set HALYARD_CACHE to a directory for compiled kernels");
}

Path cache_work_directory() { return created(cache_directory() / "work"); }

bool is_cached(const std::string& name) {
  return intact_content(cache_directory() / name).has_value();
}

Path cached(const std::string& name, const std::function<void(const Path&)>& make) {
  Path path = cache_directory() / name;
  // This marks it as used. A cache that is read-only still serves.
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  if (intact_content(path)) return path;
  trim(cache_limit());
  const TemporaryDirectory directory(cache_work_directory());
  make(directory.path());
  const Path made = directory.path() / name;
  const std::string content = read_file(made);
  write_file(made, {content, digest_of(path, content)});
  if (rename(made.c_str(), path.c_str()) != 0) cannot("write", path);
  return path;
}

std::string read_cached(const Path& entry) {
  if (auto content = intact_content(entry)) return *std::move(content);
  fail("{} was damaged or removed while it was in use: try again", quote(entry.string()));
}

CacheSize cache_size() {
  CacheSize size;
  for (const Entry& entry : entries()) ++size.entries, size.bytes += entry.bytes;
  return size;
}

uint64_t cache_limit() {
  const char* text = getenv("HALYARD_CACHE_MB");
  const int64_t megabytes =
      text != nullptr && *text != '\0' ? parse_int("$HALYARD_CACHE_MB", text) : kDefaultMegabytes;
  if (megabytes < 0) fail("$HALYARD_CACHE_MB is {}, and must not be negative", megabytes);
  return std::min(megabytes, INT64_MAX / kMegabyte) * kMegabyte;
}

void clear_cache() {
  // Making one removes those that killed jobs have left.
  const TemporaryDirectory sweep(cache_work_directory());
  for (const Entry& entry : entries()) {
    if (std::error_code error; !fs::remove(entry.path, error) && error)
      cannot("remove", entry.path, error.value());
  }
}

}  // namespace halyard::internal
