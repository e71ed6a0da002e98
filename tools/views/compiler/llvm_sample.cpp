#include <cmath>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/elf/demangle.hpp"
#include "views/compiler/binary_samples.hpp"

namespace sideband::tool {

namespace {

/// A line, counted from its function's declaration, and which of its blocks is meant.
using LinePlace = std::pair<std::uint32_t, std::uint32_t>;

/// LLVM packs several numbers into a discriminator. This removes the first.
std::uint32_t take_component(std::uint32_t& packed) noexcept {
  if ((packed & 1U) != 0) {
    packed >>= 1U;
    return 0;
  }
  const bool is_long = (packed & 0x40U) != 0;
  const std::uint32_t value = (packed >> 1U & 0x1FU) | (is_long ? packed >> 2U & 0xFE0U : 0);
  packed >>= is_long ? 14U : 7U;
  return value;
}

LinePlace place_of_line(SourceLine source) noexcept {
  return {(source.line - source.start_line) & 0xFFFFU, take_component(source.discriminator)};
}

/// How many rounds of an unrolled or vectorized loop one run of the instruction does.
std::uint32_t duplication_of(SourceLine source) noexcept {
  take_component(source.discriminator);
  return std::max(take_component(source.discriminator), 1U);
}

/// The name that the compiler knows a function by, before it makes parts and copies of it.
std::string compiler_name(std::string_view symbol) {
  std::size_t end = symbol.size();
  for (const std::string_view suffix : {".llvm.", ".part.", ".cold"})
    end = std::min(end, symbol.find(suffix));
  const std::string_view name = symbol.substr(0, end);
  return printable(name) == name && name.find_first_of(" :") == std::string_view::npos
             ? std::string{name}
             : "";
}

/// How often the lines of one function, or of one inlined call, have run.
struct Body {
  struct LineCounts {
    std::int64_t count = 0;
    std::map<std::string, std::int64_t> callees;
  };

  std::int64_t entries = 0;
  std::int64_t total = 0;  ///< Of all instructions.
  std::map<LinePlace, LineCounts> lines;
  std::map<std::pair<LinePlace, std::string>, std::unique_ptr<Body>> inlined;
};

/// Time is not what the compiler asks for: it wants to know how often code has run. So each block's
/// samples are divided among its instructions, as if all took equally long.
class LlvmProfile {
 public:
  explicit LlvmProfile(const BinarySamples& samples)
      : samples_{samples}, symbols_{samples.code->symbols()} {}

  std::string text() && {
    std::set<std::uint64_t> starts;
    for (const auto& [address, count] : samples_.counts) {
      if (const auto start = symbols_.start_at(address)) starts.insert(*start);
    }
    for (const std::uint64_t start : starts) add_function(start);
    for (const auto& [name, body] : functions_) {
      if (body.total == 0) continue;
      text_ +=
          concat(name, ":", std::to_string(body.total), ":", std::to_string(body.entries), "\n");
      write(body, " ");
    }
    return std::move(text_);
  }

 private:
  /// It keeps a single sample of a long block from being rounded to nothing.
  static constexpr double kScale = 1000;

  void add_function(std::uint64_t start) {
    const FunctionName& function = symbols_.name_at(start);
    const std::string name = compiler_name(function.system_name);
    if (name.empty() || function.is_one_of_several) return;
    const bool is_entry =
        name == without_build_marks(function.system_name) || name == function.system_name;
    Body& body = functions_[name];
    const std::vector<Instruction> code = samples_.code->instructions(start);
    std::set<std::uint64_t> targets;
    for (const Instruction& instruction : code) {
      if (instruction.flow == Instruction::Flow::jump && instruction.target)
        targets.insert(*instruction.target);
    }
    for (auto first = code.begin(); first != code.end();) {
      const auto ends_block = [&](const Instruction& at) {
        return at.flow == Instruction::Flow::jump || at.flow == Instruction::Flow::leave ||
               targets.contains(at.address + at.size);
      };
      const std::span block{first, std::find_if(first, code.end() - 1, ends_block) + 1};
      const std::int64_t runs = runs_of(block);
      if (first == code.begin() && is_entry) body.entries += runs;
      for (const Instruction& instruction : block) add_instruction(body, instruction, runs);
      first += std::ssize(block);
    }
  }

  [[nodiscard]] std::int64_t runs_of(std::span<const Instruction> block) const {
    double sum = 0;
    for (auto at = samples_.counts.lower_bound(block.front().address);
         at != samples_.counts.end() && at->first < block.back().address + block.back().size; ++at)
      sum += at->second;
    return std::llround(std::min(sum * kScale / static_cast<double>(block.size()), 1e12));
  }

  void add_instruction(Body& function, const Instruction& instruction, std::int64_t runs) {
    const SourcePlace* const place = symbols_.place_at(instruction.address);
    if (place == nullptr) return;
    const SourceLine& innermost =
        place->inlined.empty() ? place->source : place->inlined.front().source;
    if (innermost.line == 0) return;
    const std::int64_t count = runs * duplication_of(innermost);
    Body* body = &function;
    const SourceLine* source = &place->source;
    for (auto call = place->inlined.rbegin(); call != place->inlined.rend(); ++call) {
      const std::string name = compiler_name(call->system_name);
      if (name.empty()) return;
      body->total += count;
      std::unique_ptr<Body>& inner = body->inlined[{place_of_line(*source), name}];
      if (!inner) inner = std::make_unique<Body>();
      body = inner.get();
      source = &call->source;
    }
    body->total += count;
    Body::LineCounts& line = body->lines[place_of_line(*source)];
    line.count = std::max(line.count, count);
    if (instruction.flow == Instruction::Flow::call && runs > 0)
      add_callees(line, instruction, runs);
  }

  /// An indirect call is divided by the time under each of its callees.
  void add_callees(Body::LineCounts& line, const Instruction& call, std::int64_t runs) {
    std::map<std::string, double> callees;
    if (call.target) {
      callees[symbols_.name_at(*call.target).system_name] = 1;
    } else if (const auto seen = samples_.callees.find(call.address + call.size - 1);
               seen != samples_.callees.end()) {
      callees = seen->second;
    }
    double sum = 0;
    for (const auto& [symbol, weight] : callees) sum += weight;
    for (const auto& [symbol, weight] : callees) {
      const std::string name = compiler_name(std::string_view{symbol}.substr(0, symbol.find('@')));
      if (!name.empty() && weight > 0)
        line.callees[name] += std::llround(static_cast<double>(runs) * weight / sum);
    }
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as calls are inlined, which is limited.
  void write(const Body& body, const std::string& indent) {
    const auto start_line = [&](const LinePlace& place) {
      text_ += concat(indent, std::to_string(place.first),
                      place.second == 0 ? "" : concat(".", std::to_string(place.second)), ": ");
    };
    for (const auto& [place, line] : body.lines) {
      start_line(place);
      text_ += std::to_string(line.count);
      for (const auto& [name, count] : line.callees)
        text_ += concat(" ", name, ":", std::to_string(count));
      text_ += '\n';
    }
    for (const auto& [call, inner] : body.inlined) {
      if (inner->total == 0) continue;
      start_line(call.first);
      text_ += concat(call.second, ":", std::to_string(inner->total), "\n");
      write(*inner, indent + " ");
    }
  }

  const BinarySamples& samples_;
  ModuleSymbols& symbols_;
  std::map<std::string, Body> functions_;
  std::string text_;
};

}  // namespace

Result<std::string> llvm_sample_profile(const BinarySamples& samples) {
  std::string text = LlvmProfile{samples}.text();
  if (!text.empty()) return text;
  return Error{concat("the sampled code of ", samples.path,
                      " has no source lines; build it with -g -fdebug-info-for-profiling, or pass "
                      "its debug file with --debug-dir")};
}

}  // namespace sideband::tool
