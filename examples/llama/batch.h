// The tokens of one step, from any number of sequences, and the tensors that describe them.
#pragma once

#include <algorithm>
#include <vector>

#include "device.h"

// How many tokens a page of the KV cache holds.
constexpr int64_t kPage = 16;

struct BatchLimits {
  int64_t sequences, context;  // how many are served at once, and the most tokens in one
  int64_t tokens, wanted;      // in one step

  int64_t pages_in_sequence() const { return (context + kPage - 1) / kPage; }
  int64_t pages() const { return sequences * pages_in_sequence(); }
};

struct Batch {
  // Of each token. Its slot is its place in the cache.
  std::vector<int64_t> ids, positions, slots;
  // Of each sequence, as attention_paged takes them.
  std::vector<int64_t> kv_len, q_start = {0};
  std::vector<std::vector<int64_t>> pages;
  // The tokens whose successors are drawn, in order, and a random number for each.
  std::vector<int64_t> wanted;
  std::vector<float> uniform;

  bool is_decoding() const { return ids.size() == kv_len.size() && ids.size() == wanted.size(); }
};

struct Inputs {
  Tensor ids, positions, slots, kv_len, q_start, wanted, pages, uniform;
};

// The device's copy of a batch. Where each tensor lies depends only on the batch's sizes.
class InputBuffers {
 public:
  InputBuffers(Device& device, const BatchLimits& limits)
      : device_(device),
        limits_(limits),
        integers_(device.empty(
            {(3 * limits.tokens) + (2 * limits.sequences) + 1 + limits.wanted + limits.pages()},
            kI64)),
        uniform_(device.empty({limits.wanted}, kF32)) {}

  Inputs largest() const {
    return views(limits_.tokens, limits_.sequences, limits_.wanted, limits_.pages_in_sequence());
  }

  Inputs upload(const Batch& batch) {
    // A GPU's recording needs a table of one size. A CPU's threads share the keys better if it has
    // no more pages than are used.
    const int64_t width =
        device_.type == kDLCPU
            ? std::ssize(std::ranges::max(batch.pages, {}, &std::vector<int64_t>::size))
            : limits_.pages_in_sequence();
    std::vector<int64_t> all;
    for (const auto* list :
         {&batch.ids, &batch.positions, &batch.slots, &batch.kv_len, &batch.q_start, &batch.wanted})
      all.insert(all.end(), list->begin(), list->end());
    for (const std::vector<int64_t>& pages : batch.pages) {
      all.insert(all.end(), pages.begin(), pages.end());
      all.insert(all.end(), width - pages.size(), -1);
    }
    device_.copy_in(integers_.data(), all.data(), all.size() * sizeof(int64_t));
    if (!batch.uniform.empty())
      device_.copy_in(uniform_.data(), batch.uniform.data(), batch.uniform.size() * sizeof(float));
    return views(std::ssize(batch.ids), std::ssize(batch.kv_len), std::ssize(batch.wanted), width);
  }

 private:
  Inputs views(int64_t tokens, int64_t sequences, int64_t wanted, int64_t width) const {
    int64_t used = 0;
    const auto next = [&](int64_t count) {
      return integers_.slice(0, std::exchange(used, used + count), count);
    };
    return {next(tokens),
            next(tokens),
            next(tokens),
            next(sequences),
            next(sequences + 1),
            next(wanted),
            next(sequences * width).split(0, sequences),
            uniform_.slice(0, 0, wanted)};
  }

  Device& device_;
  BatchLimits limits_;
  Tensor integers_, uniform_;
};
