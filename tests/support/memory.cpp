#include "tests/support/memory.h"

#include <algorithm>
#include <cstring>

#include "tests/support/system.h"

namespace halyard::test {
namespace {

// In every type, a NaN or -1.
constexpr char kPoison = '\xff';

}  // namespace

Pages::Pages(size_t bytes) {
  bytes = (bytes + page_size() - 1) / page_size() * page_size();
  begin_ = reserve_pages(bytes + (2 * page_size())) + page_size();
  end_ = begin_ + bytes;
  // Unlike Linux, qemu-user refuses an empty range.
  if (bytes > 0) set_access(begin_, bytes, true);
}

Pages::~Pages() { release_pages(begin_ - page_size(), end_ - begin_ + (2 * page_size())); }

Stored::Stored(const Values& values, Layout layout)
    : dtype_(values.dtype), shape_(values.shape), strides_(shape_.size()) {
  const int rank = static_cast<int>(shape_.size());
  int64_t span = 1, offset = layout == Layout::misaligned ? 1 : 0;
  for (int n = 0; n < rank; ++n) {
    const int axis = layout == Layout::permuted && n > 0 ? n - 1 : rank - 1 - n;
    const int64_t stride = span + (layout == Layout::padded && n > 0 ? 3 : 0);
    const bool backwards = layout == Layout::reversed && n > 0 && shape_[axis] > 0;
    strides_[axis] = backwards ? -stride : stride;
    offset += backwards ? stride * (shape_[axis] - 1) : 0;
    span = stride * shape_[axis];
  }
  const int size = runtime::bytes_of(dtype_);
  pages_ = std::make_shared<Pages>((span + 1) * size);
  std::fill(pages_->begin(), pages_->end(), kPoison);
  place(values,
        layout == Layout::against_end ? ((pages_->end() - pages_->begin()) / size) - span : offset);
  if (layout == Layout::against_end) tensor.strides = nullptr;
}

Stored::Stored(const Values& values, Shape strides, std::shared_ptr<Pages> pages, int64_t offset)
    : dtype_(values.dtype),
      shape_(values.shape),
      strides_(std::move(strides)),
      pages_(std::move(pages)) {
  place(values, offset);
}

void Stored::place(const Values& values, int64_t offset) {
  const int size = runtime::bytes_of(dtype_);
  first_ = pages_->begin() + (offset * size);
  tensor = {
      pages_->begin(), {kDLCPU, 0},     static_cast<int>(shape_.size()),     info(dtype_).dtype,
      shape_.data(),   strides_.data(), static_cast<uint64_t>(offset * size)};
  for (int64_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = encode(dtype_, values[i]);
    std::memcpy(address(i), &bits, size);
  }
}

char* Stored::address(int64_t element) const {
  int64_t offset = 0;
  for (size_t axis = shape_.size(); axis-- > 0; element /= shape_[axis])
    offset += element % shape_[axis] * strides_[axis];
  return first_ + (offset * runtime::bytes_of(dtype_));
}

std::vector<uint64_t> Stored::bits() const {
  std::vector<uint64_t> all(count_of(shape_));
  for (int64_t i = 0; i < std::ssize(all); ++i)
    std::memcpy(&all[i], address(i), runtime::bytes_of(dtype_));
  return all;
}

Values Stored::values() const {
  Values values(shape_, dtype_);
  std::ranges::transform(bits(), values.data.begin(),
                         [&](uint64_t b) { return decode(dtype_, b); });
  return values;
}

bool Stored::surroundings_intact() const {
  std::string copy = memory();
  for (int64_t i = 0; i < count_of(shape_); ++i) {
    std::fill_n(copy.begin() + (address(i) - pages_->begin()), runtime::bytes_of(dtype_), kPoison);
  }
  return copy.find_first_not_of(kPoison) == std::string::npos;
}

}  // namespace halyard::test
