// Reading a model's file of weights.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include "runtime/model/checksum.h"
#include "runtime/model/plan.h"

namespace halyard::runtime {

// The library knows its file byte for byte up to the first weight, and so needs no parser.
class WeightFile {
 public:
  WeightFile(const ModelTable& table, const char* path) : table_(table), path_(path) {}
  ~WeightFile() {
    if (fd_ >= 0) close(fd_);
    free(copy_);
  }
  WeightFile(const WeightFile&) = delete;
  WeightFile& operator=(const WeightFile&) = delete;

  halyard_status check() {
    struct stat status{};
    fd_ = open(path_, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd_ < 0 || fstat(fd_, &status) != 0) return cannot_read();
    if (!S_ISREG(status.st_mode)) return error().add(" is not a file").invalid();
    const int64_t known = std::min<int64_t>(std::ssize(table_.file_header), status.st_size);
    HALYARD_TRY(allocate_zeros(table_, known, copy_));
    HALYARD_TRY(read_bytes(0, known, copy_));
    if (std::memcmp(copy_, table_.file_header.data(), known) != 0)
      return error()
          .add(" is not the file of weights that was written with this library")
          .invalid();
    if (status.st_size == table_.file_bytes) return HALYARD_OK;
    return error()
        .add(" has %" PRId64 " bytes, expected %" PRId64, int64_t{status.st_size},
             table_.file_bytes)
        .invalid();
  }

  halyard_status read(const Weight& weight, char* to) {
    HALYARD_TRY(read_bytes(weight.place, weight.bytes, to));
    if (checksum({to, static_cast<size_t>(weight.bytes)}) == weight.checksum) return HALYARD_OK;
    return error()
        .add(" is damaged: its bytes %" PRId64 " to %" PRId64 " are not those that were written",
             weight.place, weight.place + weight.bytes)
        .invalid();
  }

  // Into memory that lasts until the next call.
  halyard_status view(const Weight& weight, void*& data) {
    if (weight.bytes > room_ || weight.bytes < room_ / 2) {
      free(copy_);
      HALYARD_TRY(allocate_zeros(table_, room_ = weight.bytes, copy_));
    }
    data = copy_;
    return read(weight, copy_);
  }

 private:
  halyard_status read_bytes(int64_t offset, int64_t bytes, char* to) {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t count = pread(fd_, to + done, bytes - done, offset + done);
      if (count == 0) return error().add(" was cut short while it was read").invalid();
      if (count < 0 && errno != EINTR) return cannot_read();
      done += std::max<ssize_t>(count, 0);
    }
    return HALYARD_OK;
  }

  Message error() const { return Message(table_.name).add("%.300s", path_); }
  halyard_status cannot_read() const {
    const char* why = strerror(errno);
    return error().add(" cannot be read: %s", why).invalid();
  }

  const ModelTable& table_;
  const char* path_;
  int fd_ = -1;
  char* copy_ = nullptr;
  int64_t room_ = 0;
};

}  // namespace halyard::runtime
