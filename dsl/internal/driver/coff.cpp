// The format is in Microsoft's "PE Format". Sections of one name are laid end to end. An addend is
// relative to its symbol, so no section's bytes need to change: each symbol just gets a new value.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "dsl/internal/driver/objects.h"

namespace halyard::internal {
namespace {
namespace coff {

#pragma pack(push, 1)
struct Header {
  uint16_t machine, sections;
  uint32_t time, symbols_at, symbols;
  uint16_t optional_bytes, flags;
};
struct SectionHeader {
  std::array<char, 8> name;
  uint32_t virtual_size, address, bytes, data_at, relocations_at, lines_at;
  uint16_t relocations, lines;
  uint32_t flags;
};
struct Relocation {
  uint32_t offset, symbol;
  uint16_t type;
};
struct Symbol {
  std::array<char, 8> name;  // or four zeros, and an offset into the strings
  uint32_t value;
  int16_t section;  // from 1; 0 if it is undefined
  uint16_t type;
  uint8_t storage, auxiliaries;
};
#pragma pack(pop)

constexpr uint16_t kAmd64 = 0x8664, kMostRelocations = 0xffff;
constexpr uint8_t kExternal = 2, kStatic = 3;
constexpr uint32_t kCode = 0x20, kZeros = 0x80, kForLinker = 0xa00, kComdat = 0x1000,
                   kAlignment = 0xf00000, kManyRelocations = 0x1000000, kDiscardable = 0x2000000;

template <class T>
T read(std::string_view object, size_t start, size_t index = 0) {
  T value{};
  object.copy(reinterpret_cast<char*>(&value), sizeof value, start + (index * sizeof value));
  return value;
}

void append(std::string& to, const auto& value) {
  to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string text_of(const std::array<char, 8>& name) {
  return {name.data(), strnlen(name.data(), name.size())};
}

class Merger {
 public:
  explicit Merger(const std::vector<std::string>& exports)
      : exports_(exports.begin(), exports.end()) {}

  void add(std::string_view object) {
    const auto header = read<Header>(object, 0);
    if (header.machine != kAmd64) fail("an object is not COFF for x86-64");
    const char* strings = &object.at(header.symbols_at + (header.symbols * sizeof(Symbol)));
    std::vector<SectionHeader> sections;
    std::vector<Place> places;
    for (size_t i = 0; i < header.sections; ++i) {
      const SectionHeader& s = sections.emplace_back(read<SectionHeader>(object, sizeof header, i));
      const std::string name = text_of(s.name);
      places.push_back(
          place(object, s, name[0] == '/' ? strings + std::stoi(name.substr(1)) : name));
    }

    std::map<uint32_t, uint32_t> indices;
    for (uint32_t i = 0, skip = 0; i < header.symbols; i += 1 + skip) {
      Symbol symbol = read<Symbol>(object, header.symbols_at, i);
      skip = std::exchange(symbol.auxiliaries, 0);
      if (symbol.section < 0 || (symbol.section > 0 && places[symbol.section - 1].section < 0))
        continue;
      if (symbol.section > 0) {
        const Place& found = places[symbol.section - 1];
        symbol.section = static_cast<int16_t>(found.section + 1), symbol.value += found.offset;
      }
      const auto words = std::bit_cast<std::array<uint32_t, 2>>(symbol.name);
      indices[i] = define(words[0] == 0 ? strings + words[1] : text_of(symbol.name), symbol);
    }

    for (size_t i = 0; i < sections.size(); ++i) {
      const SectionHeader& s = sections[i];
      if (places[i].section < 0) continue;
      const bool many = (s.flags & kManyRelocations) != 0;
      const uint32_t count =
          many ? read<Relocation>(object, s.relocations_at).offset : s.relocations;
      for (uint32_t j = many ? 1 : 0; j < count; ++j) {
        const auto r = read<Relocation>(object, s.relocations_at, j);
        sections_[places[i].section].relocations.push_back(
            {r.offset + places[i].offset, indices.at(uint32_t{r.symbol}), r.type});
      }
    }
  }

  std::string finish() {
    std::string headers, body;
    const size_t start = sizeof(Header) + (sections_.size() * sizeof(SectionHeader));
    for (Section& section : sections_) {
      if (section.name == ".pdata") sort_functions(section);
      SectionHeader header{};
      section.name.copy(header.name.data(), header.name.size());
      header.flags = section.flags | section.alignment;
      header.bytes = section.data.size();
      if ((section.flags & kZeros) == 0) header.data_at = start + body.size(), body += section.data;
      const auto count = static_cast<uint32_t>(section.relocations.size());
      if (count > 0) header.relocations_at = start + body.size();
      header.relocations = std::min<uint32_t>(count, kMostRelocations);
      if (count >= kMostRelocations)
        header.flags |= kManyRelocations, append(body, Relocation{count + 1, 0, 0});
      for (const Relocation& r : section.relocations) append(body, r);
      append(headers, header);
    }
    std::string result, strings;
    append(result, Header{kAmd64, static_cast<uint16_t>(sections_.size()), 0,
                          static_cast<uint32_t>(start + body.size()),
                          static_cast<uint32_t>(symbols_.size()), 0, 0});
    for (auto& [name, symbol] : symbols_) {
      if (symbol.section > 0 && !exports_.contains(name)) symbol.storage = kStatic;
      const std::array<uint32_t, 2> words = {0, static_cast<uint32_t>(4 + strings.size())};
      symbol.name = std::bit_cast<std::array<char, 8>>(words);
      strings += name + '\0';
      append(body, symbol);
    }
    append(body, static_cast<uint32_t>(4 + strings.size()));
    return result + headers + body + strings;
  }

 private:
  struct Section {
    std::string name;
    uint32_t flags, alignment = 0;
    std::string data = {};
    std::vector<Relocation> relocations = {};
  };
  struct Place {
    int section = -1;  // if it is dropped
    uint32_t offset = 0;
  };

  Place place(std::string_view object, const SectionHeader& s, std::string name) {
    if ((s.flags & (kForLinker | kDiscardable)) != 0) return {};
    // What follows a $ only orders the sections of one name, which matters just to these.
    name = name.starts_with(".tls") ? ".tls$" : name.substr(0, name.find('$'));
    auto found = std::ranges::find(sections_, name, &Section::name);
    if (found == sections_.end())
      found = sections_.insert(found, {name, s.flags & ~(kComdat | kAlignment | kManyRelocations)});
    found->alignment = std::max(found->alignment, s.flags & kAlignment);
    const size_t unit = size_t{1} << ((s.flags & kAlignment) >> 20) >> 1;
    std::string& data = found->data;
    data.resize((data.size() + unit - 1) / unit * unit, (s.flags & kCode) != 0 ? '\xcc' : '\0');
    const Place result{static_cast<int>(found - sections_.begin()),
                       static_cast<uint32_t>(data.size())};
    data += s.data_at == 0 ? std::string(s.bytes, '\0') : object.substr(s.data_at, s.bytes);
    return result;
  }

  // Of several definitions, as an inline function has, the first counts.
  uint32_t define(const std::string& name, const Symbol& symbol) {
    if (symbol.storage != kExternal) {
      // A section's own symbol becomes a label in the middle of the larger one.
      symbols_.emplace_back(name.starts_with('.') ? fmt::format("$L{}", symbols_.size()) : name,
                            symbol);
      return symbols_.size() - 1;
    }
    const auto [entry, fresh] = externals_.try_emplace(name, symbols_.size());
    if (fresh) symbols_.emplace_back(name, symbol);
    Symbol& known = symbols_[entry->second].second;
    if (known.section == 0) known = symbol;
    return entry->second;
  }

  // The table for unwinding has three relocated words for each function, the first of which is its
  // address. Microsoft's linker wants those in order.
  void sort_functions(Section& table) const {
    constexpr uint32_t kRowBytes = 12;
    std::vector<std::pair<uint32_t, uint32_t>> rows;
    for (const Relocation& r : table.relocations) {
      if (r.offset % kRowBytes == 0)
        rows.emplace_back(symbols_[r.symbol].second.value + read<uint32_t>(table.data, r.offset),
                          uint32_t{r.offset});
    }
    std::ranges::sort(rows);
    std::string data;
    std::vector<uint32_t> moved(rows.size());
    for (const auto& [address, offset] : rows)
      moved[offset / kRowBytes] = data.size(), data += table.data.substr(offset, kRowBytes);
    table.data = data;
    for (Relocation& r : table.relocations)
      r.offset = moved[r.offset / kRowBytes] + (r.offset % kRowBytes);
    std::ranges::sort(table.relocations, {}, [](const Relocation& r) { return r.offset; });
  }

  std::set<std::string> exports_;
  std::vector<Section> sections_;
  std::vector<std::pair<std::string, Symbol>> symbols_;
  std::map<std::string, uint32_t> externals_;
};

}  // namespace coff
}  // namespace

std::string merge_coff(const std::vector<std::string>& objects,
                       const std::vector<std::string>& exports) {
  coff::Merger merger(exports);
  for (const std::string& object : objects) merger.add(object);
  return merger.finish();
}

}  // namespace halyard::internal
