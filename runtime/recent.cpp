#include "runtime/recent.h"

#include <cstring>
#include <new>

#include "runtime/fields.h"

namespace halyard::runtime {
namespace {

// Everything that describe() reads. Calls that need more words than this are not remembered.
class Fingerprint {
 public:
  bool take(const Signature& signature, const DLTensor* const* tensors, const Fields& fields) {
    size_t count = 0;
    uint64_t mixed = 0;
    const auto add = [&](int64_t word) {
      words_[count++] = word;
      mixed = std::rotl(mixed, 7) + word;
    };
    add(reinterpret_cast<intptr_t>(&signature));
    add(static_cast<int64_t>(fields.size()));
    if (!fields.suit(signature)) return false;
    for (const ParamSpec& param : signature.params) add(fields.get<int64_t>(param.field));
    for (const TensorSpec& spec : signature.tensors) {
      if (count + 1 + (2 * size_t{kMaxRank}) > words_.size()) return false;
      const DLTensor* tensor = fields.find(spec, tensors);
      if (tensor == nullptr) {
        add(-1);
        continue;
      }
      const int rank = tensor->ndim;
      if (rank < 0 || rank > kMaxRank || tensor->shape == nullptr) return false;
      const bool strided = tensor->strides != nullptr;
      add((int64_t{std::bit_cast<uint32_t>(tensor->dtype)} << 8) + (rank << 1) + (strided ? 1 : 0));
      for (int i = 0; i < rank; ++i) {
        add(tensor->shape[i]);
        if (strided) add(tensor->strides[i]);
      }
    }
    count_ = count;
    hash_ = mixed * 0x9e3779b97f4a7c15;
    return true;
  }

  uint64_t hash() const { return hash_; }

  bool operator==(const Fingerprint& other) const {
    return count_ == other.count_ &&
           std::memcmp(words_.data(), other.words_.data(), 8 * count_) == 0;
  }

  void assign(const Fingerprint& other) {
    std::memcpy(words_.data(), other.words_.data(), 8 * (count_ = other.count_));
  }
  void clear() { count_ = 0; }

 private:
  size_t count_;
  uint64_t hash_;  // of the words that take() has read
  std::array<int64_t, 128> words_;
};

struct Entry {
  std::atomic<bool> taken;
  Fingerprint fingerprint;
  alignas(Call) std::array<char, sizeof(Call)> call;
};

// All zeros, so the pages of those that are never used cost nothing.
constexpr int kEntryBits = 6;
constinit std::array<Entry, 1 << kEntryBits> entries{};

}  // namespace

RecentCall::RecentCall(const Signature& signature, const DLTensor* const* tensors,
                       const void* params)
    : own_(signature) {
  const Fields fields(params);
  Fingerprint fingerprint;
  Entry* entry = fingerprint.take(signature, tensors, fields)
                     ? &entries[fingerprint.hash() >> (64 - kEntryBits)]
                     : nullptr;
  if (entry == nullptr || entry->taken.load(std::memory_order_relaxed) ||
      entry->taken.exchange(true, std::memory_order_acquire)) {
    status_ = describe(own_, tensors, params, Outputs::given);
    return;
  }
  taken_ = &entry->taken;
  if (entry->fingerprint == fingerprint) {
    call_ = std::launder(reinterpret_cast<Call*>(entry->call.data()));
    for (int t = 0; t < signature.tensors.count; ++t)
      call_->views[t].tensor = fields.find(signature.tensors[t], tensors);
    return;
  }
  entry->fingerprint.clear();
  call_ = new (entry->call.data()) Call(signature);
  status_ = describe(*call_, tensors, params, Outputs::given);
  if (status_ == HALYARD_OK) entry->fingerprint.assign(fingerprint);
}

}  // namespace halyard::runtime
