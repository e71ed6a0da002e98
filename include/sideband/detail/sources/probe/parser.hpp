#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/sources/probe/definition.hpp"

namespace sideband::detail {

struct SyntaxError {
  std::string text;
  std::size_t line = 0;    ///< From 1; 0 if the trouble is with all of them.
  std::size_t column = 0;  ///< From 1, in bytes.
  std::string message;

  [[nodiscard]] std::string describe() const {
    if (column == 0) return message;
    return concat("line ", std::to_string(line), ", column ", std::to_string(column), " of \"",
                  text.substr(0, 200), "\": ", message);
  }
};

/// Reads `[option=value;]...name=point [argument ...]`.
class DefinitionParser {
 public:
  /// `base` has the text, and the options that apply unless the text says otherwise.
  static std::optional<ProbeDefinition> parse(ProbeDefinition base, SyntaxError& error) {
    DefinitionParser parser{std::move(base), error};
    return parser.read_all() ? std::optional{std::move(parser.definition_)} : std::nullopt;
  }

 private:
  static constexpr std::size_t kMaxDefinitionLength = 4096;
  static constexpr std::size_t kMaxNameLength = 64;
  static constexpr std::size_t kMaxPathLength = 16;

  DefinitionParser(ProbeDefinition base, SyntaxError& error)
      : definition_{std::move(base)}, error_{&error} {}

  /// `where` is a part of the text.
  bool refuse(std::string_view where, std::string message) {
    *error_ = {definition_.text, 1,
               static_cast<std::size_t>(where.data() - definition_.text.data()) + 1,
               std::move(message)};
    return false;
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
  }

  bool take(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  std::string_view take_first(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_word(std::string_view also = "_") {
    std::size_t size = 0;
    while (size < rest_.size() &&
           (is_alphanumeric(rest_[size]) || also.find(rest_[size]) != std::string_view::npos))
      ++size;
    return take_first(size);
  }

  bool read_all() {
    if (rest_.size() > kMaxDefinitionLength)
      return refuse(rest_.substr(kMaxDefinitionLength), "a definition has at most 4096 bytes");
    rest_ = rest_.substr(0, std::min(rest_.find(" #"), rest_.find("\t#")));
    rest_ = rest_.substr(0, rest_.find_last_not_of(" \t") + 1);
    for (skip_spaces(); !rest_.empty() || definition_.object.empty(); skip_spaces()) {
      const std::string_view word = take_word("_-.");
      if (word.empty()) return refuse(rest_, "expected the probe's name, as in name=function");
      skip_spaces();
      if (!take("="))
        return refuse(rest_,
                      "expected '=' and a function; a definition is name=function [argument ...]");
      skip_spaces();
      // An object needs nothing after it.
      const bool last_option = word == "object" && rest_.ends_with(".o");
      if (trim(rest_.substr(std::min(rest_.find(';'), rest_.size()))).size() <= 1 && !last_option &&
          (!rest_.ends_with(';') || !is_one_of(word, kOptions))) {
        if (rest_.ends_with(';')) rest_.remove_suffix(1);
        return read_probe(word);
      }
      const std::string_view value = take_first(rest_.find(';'));
      take(";");
      if (!read_option(word, value)) return false;
    }
    return true;
  }

  static constexpr std::string_view kOptions = "exec module object handler inlines force budget";

  bool read_option(std::string_view option, std::string_view typed) {
    if (!is_one_of(option, kOptions)) {
      return refuse(option,
                    "the options are exec, module, object, handler, inlines, force and budget; put "
                    "each definition on a line of its own");
    }
    std::string_view value = unquote(typed);
    if (value.empty()) return refuse(typed, "expected a value");
    if (option == "inlines" || option == "force") {
      const std::string word = parse_word(value);
      (option == "force" ? definition_.force : definition_.inlines) = word == "on";
      return is_one_of(word, "on off") || refuse(typed, "expected yes or no");
    }
    if (option == "budget") {
      definition_.budget = take_number(value).value_or(0) / 100;
      return (trim(value) == "%" && definition_.budget >= 0.0001 && definition_.budget <= 10) ||
             refuse(typed, "expected a share of a core, from 0.01% to 1000%");
    }
    if (option == "exec" || option == "module") definition_.exec = definition_.module = "";
    if (option == "exec") definition_.exec = value;
    if (option == "module") definition_.module = value;
    if (option == "object") definition_.object = value;
    if (option == "handler") definition_.handler = value;
    return true;
  }

  bool read_probe(std::string_view name) {
    if (name.size() > kMaxNameLength) return refuse(name, "a name has at most 64 bytes");
    definition_.name = name;
    if (!read_point()) return false;
    for (skip_spaces(); !rest_.empty(); skip_spaces()) {
      const std::string_view start = rest_;
      if (definition_.arguments.size() == kMaxProbeArguments)
        return refuse(start, "a probe has at most 12 arguments");
      ArgumentSpec argument;
      if (!read_argument(argument)) return false;
      if (!rest_.empty() && !take(" ") && !take("\t"))
        return refuse(rest_, "expected a space, '->', '.', '[' or ':'");
      const auto same_key = [&](const ArgumentSpec& at) { return at.key == argument.key; };
      if (std::any_of(definition_.arguments.begin(), definition_.arguments.end(), same_key))
        return refuse(start, concat(argument.key, " is there twice; give one an alias"));
      definition_.arguments.push_back(std::move(argument));
    }
    return true;
  }

  bool read_point() {
    const bool quoted = take("\"");
    const std::string_view point =
        take_first(quoted ? rest_.find('"') : rest_.find_first_of(" \t"));
    if (quoted && !take("\"")) return refuse(rest_, "expected the closing quote");
    if (point.empty()) return refuse(point, "expected a function, a glob or file:line");
    if (const std::size_t at = point.find("%return"); at != std::string_view::npos)
      return refuse(point.substr(at),
                    "there are no return probes, since they break C++ exceptions");

    const std::size_t colon = point.rfind(':');
    if (colon == std::string_view::npos || (colon > 0 && point[colon - 1] == ':')) {
      definition_.function = point;
      const std::size_t bracket = point.find("operator") == std::string_view::npos
                                      ? point.find('(', 1)
                                      : std::string_view::npos;
      return bracket == std::string_view::npos || quoted ||
             refuse(point.substr(bracket),
                    "write the function without parameters; its overloads all count");
    }
    definition_.file = point.substr(0, colon);
    definition_.line = parse_unsigned(point.substr(colon + 1)).value_or(0);
    if (definition_.file.empty()) return refuse(point, "expected a file's name");
    return definition_.line != 0 || refuse(point.substr(colon + 1), "expected a line number");
  }

  bool read_argument(ArgumentSpec& argument) {
    if (take(ArgumentSpec::kAllParameters)) {
      argument.key = argument.variable = ArgumentSpec::kAllParameters;
      return true;
    }
    const std::string_view start = rest_;
    argument.key = take_word();
    if (argument.key.empty() || !take("=")) {
      argument.key.clear();
      rest_ = start;
    }
    const std::string_view expression = rest_;
    if (!(take("%") ? read_register(argument) : read_variable(argument))) return false;
    if (argument.key.empty()) argument.key = expression.substr(0, expression.size() - rest_.size());
    if (argument.key.size() > 128)
      return refuse(start, "a label's key has at most 128 bytes; use a short alias");
    return !take(":") || read_cast(argument.cast);
  }

  bool read_register(ArgumentSpec& argument) {
    const std::string_view typed = take_word();
    std::string name = lowercase(typed);
    // Forms such as edi and w0 mean the low half.
    if (name.starts_with(kOwnMachine == EM_AARCH64 ? 'w' : 'e')) {
      name.front() = kOwnMachine == EM_AARCH64 ? 'x' : 'r';
      argument.cast = {Cast::Form::unsigned_number, 32};
    }
    std::string all;
    for (std::size_t number = 0; number < kSavedRegisters.size(); ++number) {
      const std::string_view known = kSavedRegisters[number].name;
      if (name == known || "r" + name == known)
        argument.from_register = static_cast<RegisterNumber>(number);
      all += concat(" ", known);
    }
    return argument.from_register || refuse(typed, concat("the registers are", all));
  }

  bool read_variable(ArgumentSpec& argument) {
    const std::string_view variable = take_word();
    if (variable.empty() || parse_unsigned(variable.substr(0, 1)))
      return refuse(variable, "expected a variable, %register or $params");
    argument.variable = variable;
    while (argument.path.size() <= kMaxPathLength) {
      if (take("->") || take(".")) {
        argument.path.push_back({std::string{take_word()}});
        if (argument.path.back().member.empty()) return refuse(rest_, "expected a member's name");
      } else if (take("[")) {
        const bool negative = take("-");
        const std::string_view digits = take_word();
        const auto index = static_cast<std::int64_t>(
            std::min<std::uint64_t>(parse_unsigned(digits).value_or(UINT32_MAX), UINT32_MAX));
        if (index > INT32_MAX) return refuse(digits, "expected a constant index");
        if (!take("]")) return refuse(rest_, "expected ']'");
        argument.path.push_back({{}, negative ? -index : index});
      } else {
        return true;
      }
    }
    return refuse(rest_, "an expression has at most 16 steps");
  }

  bool read_cast(Cast& cast) {
    const std::string_view type = take_word();
    if (type == "string") {
      cast.form = Cast::Form::string;
      return true;
    }
    const std::size_t letter =
        type.empty() ? std::string_view::npos : std::string_view{"usx"}.find(type.front());
    if (letter == std::string_view::npos || !is_one_of(type.substr(1), "8 16 32 64"))
      return refuse(type, "the types are string, and u, s or x with 8, 16, 32 or 64");
    constexpr std::array kForms{Cast::Form::unsigned_number, Cast::Form::signed_number,
                                Cast::Form::hex_number};
    cast = {kForms[letter], static_cast<unsigned>(parse_unsigned(type.substr(1)).value_or(0))};
    return true;
  }

  ProbeDefinition definition_;
  std::string_view rest_ = definition_.text;
  SyntaxError* error_;
};

struct ProbeDefinitions {
  std::vector<ProbeDefinition> valid;
  std::vector<SyntaxError> errors;
};

/// One a line, where `#` starts a comment. Relative paths start at `folder`.
inline void parse_definitions(std::string_view text, const std::string& folder,
                              ProbeDefinitions& into, std::size_t first_line = 1) {
  text = without_byte_order_mark(text);
  for (std::size_t number = first_line; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
    if (trim(line).empty() || trim(line).starts_with('#')) continue;
    SyntaxError error;
    if (auto definition = DefinitionParser::parse(
            {std::string{line.substr(0, line.find_last_not_of(" \t") + 1)}, folder}, error)) {
      into.valid.push_back(std::move(*definition));
    } else {
      error.line = number;
      into.errors.push_back(std::move(error));
    }
  }
}

/// The value of `SIDEBAND_PROBES`, any of whose lines may be `@FILE`.
inline ProbeDefinitions read_definitions(std::string_view value) {
  ProbeDefinitions definitions;
  if (value.empty()) return definitions;
  const std::string folder = absolute_path("");
  for (std::size_t number = 1; !value.empty(); ++number) {
    const std::string_view line = take_until(value, '\n');
    if (!trim(line).starts_with('@')) {
      parse_definitions(line, folder, definitions, number);
      continue;
    }
    const auto content = read_small_file(std::string{unquote(trim(line).substr(1))}, 65536);
    if (!content) {
      definitions.errors.push_back({{}, 0, 0, content.error().message});
    } else if (content->find('\0') != std::string::npos) {
      definitions.errors.push_back(
          {{}, 0, 0, concat(trim(line).substr(1), " is not text; save it as UTF-8")});
    } else {
      parse_definitions(*content, folder, definitions);
    }
  }
  return definitions;
}

}  // namespace sideband::detail
