#include "tests/support/formats.h"

namespace halyard::test {
namespace formats {
namespace {

double half_at(const uint8_t* at) { return decode(f16, at[0] + (256 * at[1])); }
int nibble(uint8_t byte, bool high) { return high ? byte / 16 : byte % 16; }

double q4_0(const uint8_t* block, int i) {
  return half_at(block) * (nibble(block[2 + (i % 16)], i >= 16) - 8);
}

double q8_0(const uint8_t* block, int i) { return half_at(block) * decode(i8, block[2 + i]); }

double q4_k(const uint8_t* block, int i) {
  const uint8_t* packed = block + 4;
  const int j = i / 32;
  const int scale = j < 4 ? packed[j] % 64 : (packed[j + 4] % 16) + (packed[j - 4] / 64 * 16);
  const int least = j < 4 ? packed[j + 4] % 64 : (packed[j + 4] / 16) + (packed[j] / 64 * 16);
  const int code = nibble(block[16 + (j / 2 * 32) + (i % 32)], j % 2 == 1);
  return (half_at(block) * scale * code) - (half_at(block + 2) * least);
}

double q6_k(const uint8_t* block, int i) {
  const int half = i / 128, quarter = i % 128 / 32;
  const int low = nibble(block[(64 * half) + (i % 64)], quarter >= 2);
  const int high = (block[128 + (32 * half) + (i % 32)] >> (2 * quarter)) % 4;
  return half_at(block + 208) * decode(i8, block[192 + (i / 16)]) * (low + (16 * high) - 32);
}

double iq4_nl(const uint8_t* block, int i) {
  constexpr std::array kLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
  return half_at(block) * kLevels[nibble(block[2 + (i % 16)], i >= 16)];
}

}  // namespace
}  // namespace formats

const std::array<GgufFormat, 5> kGgufFormats = {{{"q4_0", 0, 32, 18, {0}, formats::q4_0},
                                                 {"q8_0", 4, 32, 34, {0}, formats::q8_0},
                                                 {"q4_k", 5, 256, 144, {0, 2}, formats::q4_k},
                                                 {"q6_k", 7, 256, 210, {208}, formats::q6_k},
                                                 {"iq4_nl", 11, 32, 18, {0}, formats::iq4_nl}}};

Values GgufFormat::random(Shape shape, std::mt19937& rng) const {
  shape.back() = shape.back() / values * bytes;
  Values stored(shape, u8);
  for (double& byte : stored.data) byte = static_cast<double>(rng() % 256);
  for (int64_t block = 0; block < stored.size(); block += bytes) {
    for (const int at : scales) {
      const uint64_t bits = encode(f16, std::normal_distribution(0.0, 0.05)(rng));
      stored[block + at] = decode(u8, bits), stored[block + at + 1] = decode(u8, bits >> 8);
    }
  }
  return stored;
}

Values GgufFormat::decoded(const Values& stored) const {
  Shape shape = stored.shape;
  shape.back() = shape.back() / bytes * values;
  Values weight(shape, f32);
  const std::vector<uint8_t> raw(stored.data.begin(), stored.data.end());
  for (int64_t i = 0; i < weight.size(); ++i)
    weight[i] = value(&raw[i / values * bytes], static_cast<int>(i % values));
  return weight;
}

}  // namespace halyard::test
