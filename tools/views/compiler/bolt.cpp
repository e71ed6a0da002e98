#include <cmath>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "views/compiler/binary_samples.hpp"

namespace sideband::tool {

namespace {

struct BoltFunction {
  std::string name;
  std::uint64_t size = 0;
};

/// By address. BOLT numbers the local symbols of one name in the order of their addresses.
std::map<std::uint64_t, BoltFunction> bolt_functions(const ElfImage& binary) {
  const std::vector<Section> sections = binary.sections();
  const auto table = std::ranges::find(sections, SHT_SYMTAB, &Section::type);
  if (table == sections.end() || table->link >= sections.size()) return {};
  const std::string entries = binary.read(table->offset, table->size);
  const std::string names = binary.read(sections[table->link].offset, sections[table->link].size);
  std::multimap<std::uint64_t, Elf64_Sym> symbols;
  for (ByteReader reader{entries}; !reader.rest().empty();) {
    const auto symbol = reader.read<Elf64_Sym>();
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size != 0 &&
        symbol.st_name < names.size())
      symbols.emplace(symbol.st_value, symbol);
  }
  std::map<std::uint64_t, BoltFunction> functions;
  std::map<std::string, unsigned> locals;
  for (const auto& [address, symbol] : symbols) {
    std::string name{until_nul(Bytes{names}.substr(symbol.st_name))};
    if (ELF64_ST_BIND(symbol.st_info) == STB_LOCAL)
      name = concat(name, "/", std::to_string(++locals[name]));
    if (printable(name) == name && name.find(' ') == std::string::npos)
      functions.try_emplace(address, BoltFunction{std::move(name), symbol.st_size});
  }
  return functions;
}

}  // namespace

Result<std::string> bolt_profile(const BinarySamples& samples) {
  const std::map<std::uint64_t, BoltFunction> functions = bolt_functions(samples.code->binary());
  if (functions.empty())
    return Error{
        concat(samples.path,
               " is stripped, and BOLT needs its symbols; name the whole file with --binary")};
  std::string text = "no_lbr cpu-clock:\n";
  for (const auto& [address, count] : samples.counts) {
    const auto after = functions.upper_bound(address);
    if (after == functions.begin()) continue;
    const auto& [start, function] = *std::prev(after);
    if (address - start < function.size)
      text += concat("1 ", function.name, " ", hex(address - start), " ",
                     std::to_string(std::llround(std::max(count, 1.0))), "\n");
  }
  return text;
}

}  // namespace sideband::tool
