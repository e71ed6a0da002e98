// The part of sideband.h that labels samples and notes blocks. Like labels.hpp, it needs none of
// the agent's code.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/labels/label_log.hpp"
#include "sideband/heap.hpp"
#include "sideband/labels.hpp"
#include "sideband/sideband.h"

namespace sideband::detail {
namespace {

/// A label that was pushed before any agent. No label has this token, so popping it does nothing.
constexpr sideband_label kNoLabel = raw(LabelToken::unlogged);

static_assert(kMaxLabelsBytes + sizeof(std::uint32_t) <= 4096, "sideband_labels_save promises it");

sideband_label push(std::string_view key, std::string_view value) noexcept {
  const SidebandLabelCalls* const calls = label_calls();
  return calls != nullptr ? calls->push(key.data(), key.size(), value.data(), value.size())
                          : kNoLabel;
}

/// A missing id hides that of an outer span.
template <std::size_t Size>
sideband_label push_id(std::string_view key, const std::uint8_t* id) noexcept {
  if (id == nullptr) return push(key, "");
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::array<char, 2 * Size> digits{};
  for (std::size_t at = 0; at < Size; ++at) {
    digits[2 * at] = kDigits[id[at] >> 4U];
    digits[2 * at + 1] = kDigits[id[at] & 15U];
  }
  return push(key, {digits.data(), digits.size()});
}

}  // namespace
}  // namespace sideband::detail

using sideband::detail::label_calls;

sideband_label sideband_label_push(const char* key, const char* value) {
  return sideband::detail::push(key != nullptr ? key : "", value != nullptr ? value : "");
}

sideband_label sideband_label_push_n(const char* key, size_t key_size, const char* value,
                                     size_t value_size) {
  return sideband::detail::push({key, key_size}, {value, value_size});
}

void sideband_label_pop(sideband_label label) {
  if (const SidebandLabelCalls* const calls = label_calls()) calls->pop(label);
}

sideband_span sideband_span_begin(const uint8_t* trace_id, const uint8_t* span_id) {
  using sideband::detail::push_id;
  namespace key = sideband::detail::key;
  return {push_id<16>(key::kTraceId, trace_id), push_id<8>(key::kSpanId, span_id)};
}

void sideband_span_end(sideband_span span) {
  sideband_label_pop(span.span_id);
  sideband_label_pop(span.trace_id);
}

size_t sideband_labels_save(void* buffer, size_t size) {
  const SidebandLabelCalls* const calls = label_calls();
  return calls != nullptr ? calls->read(static_cast<char*>(buffer), size) : 0;
}

void sideband_labels_restore(const void* buffer, size_t size) {
  if (const SidebandLabelCalls* const calls = label_calls())
    calls->write(static_cast<const char*>(buffer), size);
}

void sideband_note_allocation(const void* block, size_t size) {
  sideband::note_allocation(block, size);
}

void sideband_note_free(const void* block) { sideband::note_free(block); }
