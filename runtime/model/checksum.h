// Tells damaged weights from whole ones, at the speed of memory. It is here, and not a library's,
// because an application links nothing for the runtime but the C library.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

namespace halyard::runtime {

inline uint64_t checksum(std::span<const char> bytes) {
  // Each step can be undone, so a change to any one word changes the result.
  const auto mix = [](uint64_t state, uint64_t word) {
    constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
    return std::rotl((state ^ word) * kOdd, 29) * kOdd;
  };
  // Eight lanes hide the latency of the multiplications.
  using Block = std::array<uint64_t, 8>;
  Block lanes = {1, 2, 3, 4, 5, 6, 7, 8};
  const auto absorb = [&](size_t at, size_t count) {
    Block words{};
    std::memcpy(words.data(), bytes.data() + at, count);
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = mix(lanes[i], words[i]);
  };
  size_t at = 0;
  for (; at + sizeof(Block) <= bytes.size(); at += sizeof(Block)) absorb(at, sizeof(Block));
  if (at < bytes.size()) absorb(at, bytes.size() - at);
  uint64_t result = bytes.size();
  for (const uint64_t lane : lanes) result = mix(result, lane);
  return result;
}

}  // namespace halyard::runtime
