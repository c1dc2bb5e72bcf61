#include <elf.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "base/text.h"
#include "dsl/internal/driver/objects.h"

namespace halyard::internal {
namespace {

template <class Entry>
std::span<Entry> entries_of(std::string& object, const Elf64_Shdr& section) {
  return {reinterpret_cast<Entry*>(&object[section.sh_offset]), section.sh_size / sizeof(Entry)};
}

}  // namespace

std::string hide_elf_symbols(std::string object, const std::vector<std::string>& exports) {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(object.data());
  if (header.e_shnum == 0) fail("the library has more than {} sections", SHN_LORESERVE);
  const std::span sections(reinterpret_cast<Elf64_Shdr*>(&object[header.e_shoff]), header.e_shnum);
  Elf64_Shdr& table = *std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
  const char* names = &object[sections[table.sh_link].sh_offset];
  const std::span all = entries_of<Elf64_Sym>(object, table);
  for (Elf64_Sym& symbol : all) {
    if (symbol.st_shndx != SHN_UNDEF && std::ranges::count(exports, names + symbol.st_name) == 0)
      symbol.st_info = ELF64_ST_INFO(STB_LOCAL, ELF64_ST_TYPE(symbol.st_info));
  }

  // Local symbols must come first, and relocations refer to symbols by their places.
  const std::vector before(all.begin(), all.end());
  std::vector<uint32_t> order(all.size()), places(all.size());
  std::iota(order.begin(), order.end(), 0);
  const auto globals = std::ranges::stable_partition(
      order, [&](uint32_t i) { return ELF64_ST_BIND(before[i].st_info) == STB_LOCAL; });
  table.sh_info = order.size() - globals.size();
  for (uint32_t place = 0; place < order.size(); ++place) {
    all[place] = before[order[place]];
    places[order[place]] = place;
  }
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_RELA) continue;
    for (Elf64_Rela& r : entries_of<Elf64_Rela>(object, section))
      r.r_info = ELF64_R_INFO(places[ELF64_R_SYM(r.r_info)], ELF64_R_TYPE(r.r_info));
  }
  return object;
}

}  // namespace halyard::internal
