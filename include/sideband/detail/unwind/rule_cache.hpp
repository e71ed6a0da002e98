#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>

#include "sideband/detail/core/index_table.hpp"
#include "sideband/detail/jit/jit_code.hpp"
#include "sideband/detail/unwind/code_rules.hpp"
#include "sideband/detail/unwind/module_rules.hpp"

namespace sideband::detail {

/// The unwind rules of all modules, each found once. For one thread.
class RuleCache {
 public:
  /// Each result is valid until `trim`.
  const Rule& find(const Module& module, FrameAddress frame) {
    return cached(module, frame, Question::rule, [&] { return rules_of(module).find(frame); });
  }

  /// What the module's code says, whatever its tables do.
  const Rule& scan(const Module& module, FrameAddress frame) {
    return cached(module, frame, Question::scan, [&] { return rules_of(module).scan(frame); });
  }

  bool calls_code_with_tables(const Module& module, std::uint64_t address) {
    const Rule& answer = cached(module, {address}, Question::callee, [&] {
      return Rule{.kind = rules_of(module).calls_code_with_tables(address) ? Rule::Kind::compact
                                                                           : Rule::Kind::missing};
    });
    return answer.kind == Rule::Kind::compact;
  }

  const Rule& find_generated(const Module& module, FrameAddress frame, const JitCode& code,
                             Instant time) {
    return cached(module, frame, Question::rule, [&] {
      bool is_readable = false;
      Rule rule = rule_from_code(frame.address, frame.interrupted,
                                 [&](std::uint64_t address, std::size_t size) {
                                   std::string bytes = code.read(address, size, time);
                                   is_readable = is_readable || !bytes.empty();
                                   return bytes;
                                 });
      if (is_readable || arch::kLinkRegister) return rule;
      // The code is gone. CPython's trampolines keep no frame pointer, and any function may be just
      // starting.
      if (module.function.starts_with("py::") && !frame.interrupted)
        return Rule{.kind = Rule::Kind::compact, .is_scanned = true, .cfa_offset = 16};
      rule.cfa_offset = frame.interrupted ? arch::kEntryFrameSize : 0;
      return rule;
    });
  }

  void trim() {
    if (rules_.size() < kMaxRules) return;
    rules_.clear();
    index_ = {};
  }

  /// Releases the tables of modules that have been unloaded.
  void release_unused() {
    std::erase_if(tables_, [](const auto& entry) { return entry.second.module.expired(); });
  }

 private:
  static constexpr std::size_t kMaxRules = 65536;

  enum class Question : std::uint8_t { rule, scan, callee };

  struct CachedRule {
    std::uint64_t address;
    ModuleId module;
    bool interrupted;
    Question question;
    Rule rule;
  };

  struct Table {
    std::weak_ptr<const Module> module;
    std::unique_ptr<ModuleRules> rules;
  };

  template <class Find>
  const Rule& cached(const Module& module, FrameAddress frame, Question question, Find find_rule) {
    const auto found =
        index_.intern(mix(raw(module.id), frame.address << 8U), [&](std::uint32_t index) {
          const CachedRule& known = rules_[index];
          return known.address == frame.address && known.module == module.id &&
                 known.interrupted == frame.interrupted && known.question == question;
        });
    if (found.is_new)
      rules_.push_back({frame.address, module.id, frame.interrupted, question, find_rule()});
    return rules_[found.index].rule;
  }

  ModuleRules& rules_of(const Module& module) {
    Table& table = tables_[module.id];
    if (!table.rules) table = {module.weak_from_this(), std::make_unique<ModuleRules>(module)};
    return *table.rules;
  }

  IndexTable index_;
  std::deque<CachedRule> rules_;
  std::unordered_map<ModuleId, Table> tables_;
};

}  // namespace sideband::detail
