// Reading a model's file of weights.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include "runtime/model/checksum.h"
#include "runtime/model/plan.h"
#include "runtime/os.h"

namespace halyard::runtime {

// The library knows its file byte for byte up to the first weight, and so needs no parser.
class WeightFile {
 public:
  WeightFile(const ModelTable& table, const char* path) : table_(table), path_(path) {}
  ~WeightFile() { free(copy_); }
  WeightFile(const WeightFile&) = delete;
  WeightFile& operator=(const WeightFile&) = delete;

  halyard_status check() {
    int64_t size = 0;
    if (const char* why = file_.open(path_, size)) return cannot_read(why);
    if (size < 0) return error().add(" is not a file").invalid();
    const int64_t known = std::min<int64_t>(std::ssize(table_.file_header), size);
    HALYARD_TRY(allocate_zeros(table_, known, copy_));
    HALYARD_TRY(read_bytes(0, known, copy_));
    if (std::memcmp(copy_, table_.file_header.data(), known) != 0)
      return error()
          .add(" is not the file of weights that was written with this library")
          .invalid();
    if (size == table_.file_bytes) return HALYARD_OK;
    return error()
        .add(" has %" PRId64 " bytes, expected %" PRId64, size, table_.file_bytes)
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
      HALYARD_TRY(allocate_zeros(table_, to_size(room_ = weight.bytes), copy_));
    }
    data = copy_;
    return read(weight, copy_);
  }

 private:
  halyard_status read_bytes(int64_t offset, int64_t bytes, char* to) {
    constexpr int64_t kMostAtOnce = 1 << 30;
    for (int64_t done = 0; done < bytes;) {
      size_t count = 0;
      if (const char* why =
              file_.read(offset + done, std::min(bytes - done, kMostAtOnce), to + done, count))
        return cannot_read(why);
      if (count == 0) return error().add(" was cut short while it was read").invalid();
      done += static_cast<int64_t>(count);
    }
    return HALYARD_OK;
  }

  Message error() const { return Message(table_.name).add("%.300s", path_); }
  halyard_status cannot_read(const char* why) const {
    return error().add(" cannot be read: %s", why).invalid();
  }

  const ModelTable& table_;
  const char* path_;
  os::File file_;
  char* copy_ = nullptr;
  int64_t room_ = 0;
};

}  // namespace halyard::runtime
