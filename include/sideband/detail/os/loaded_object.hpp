#pragma once

#include <elf.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/mapping.hpp"

namespace sideband::detail {

/// The dynamic section of an executable or library, as the loader has mapped it.
class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info) noexcept
      : base_{info.dlpi_addr}, parts_{info.dlpi_phdr, info.dlpi_phnum} {}

  [[nodiscard]] bool contains(const void* address) const noexcept {
    return part_at(PT_LOAD, number(address)) != nullptr;
  }

  /// From the first address of its segments to their end.
  [[nodiscard]] std::span<const char> extent() const noexcept {
    std::uint64_t start = UINT64_MAX;
    std::uint64_t end = 0;
    for (const Elf64_Phdr& part : parts_) {
      if (part.p_type != PT_LOAD) continue;
      start = std::min(start, part.p_vaddr - part.p_vaddr % page_size());
      end = std::max(end, whole_pages(part.p_vaddr + part.p_memsz));
    }
    return {pointer<char>(base_ + start), end - start};
  }

  /// Its `.eh_frame`, by the offset in the usual `.eh_frame_hdr`; null if it has none.
  [[nodiscard]] const char* unwind_tables() const noexcept {
    for (const Elf64_Phdr& part : parts_) {
      const char* const head = pointer<char>(base_ + part.p_vaddr);
      if (part.p_type == PT_GNU_EH_FRAME && head[1] == 0x1B)
        return head + 4 + load<std::int32_t>({head, 8}, 4);
    }
    return nullptr;
  }

  /// Moves each symbol that it defines to `replacement(address)`, unless that is 0.
  template <class Replacement>
  void redirect_symbols(Replacement replacement) const noexcept {
    const std::span symbols{table<Elf64_Sym>(DT_SYMTAB), symbol_count()};
    if (symbols.empty()) return;
    while_writable(number(symbols.data()), symbols.size_bytes(), [&] {
      for (Elf64_Sym& symbol : symbols) {
        if (const std::uint64_t address = replacement(base_ + symbol.st_value))
          __atomic_store_n(&symbol.st_value, address - base_, __ATOMIC_RELEASE);
      }
    });
  }

  /// Keeps the loader from running its destructors at exit.
  void drop_destructors() const noexcept {
    void (*const nothing)() = [] {};
    for (const auto& [tag, instead] :
         {std::pair<std::int64_t, std::uint64_t>{DT_FINI_ARRAYSZ, 0},
          {DT_FINI, number(reinterpret_cast<void*>(nothing)) - base_}}) {
      Elf64_Dyn* const entry = dynamic_entry(tag);
      const std::uint64_t wanted = instead;
      if (entry != nullptr)
        while_writable(number(entry), sizeof *entry, [&] { entry->d_un.d_val = wanted; });
    }
  }

  /// A place where the loader has put the address of a symbol.
  struct Import {
    const char* name;
    std::uint64_t address;
    bool is_weak;
    bool is_data;  ///< A variable's first value, and no entry in the table of imports.
  };

  /// Binds each import to `replacement(import)`, unless that is 0.
  template <class Replacement>
  void redirect_imports(Replacement replacement) const noexcept {
    const std::span plain{table<Elf64_Rela>(DT_RELA), value(DT_RELASZ) / sizeof(Elf64_Rela)};
    const std::span calls{table<Elf64_Rela>(DT_JMPREL), value(DT_PLTRELSZ) / sizeof(Elf64_Rela)};
    const auto* const symbols = table<const Elf64_Sym>(DT_SYMTAB);
    const char* const names = table<const char>(DT_STRTAB);
    // Most lie side by side, so one change of protection serves a page of them.
    std::array<std::pair<std::uint64_t*, std::uint64_t>, 64> changes{};
    std::size_t count = 0;
    const auto apply = [&] {
      if (count == 0) return;
      while_writable(number(changes[0].first), sizeof(std::uint64_t), [&] {
        for (const auto& [slot, address] : std::span{changes}.first(count))
          __atomic_store_n(slot, address, __ATOMIC_RELEASE);
      });
      count = 0;
    };
    const std::size_t page = page_size();
    for (const auto list : {plain.subspan(std::min(value(DT_RELACOUNT), plain.size())), calls}) {
      for (const Elf64_Rela& entry : list) {
        // The two architectures' numbers do not overlap.
        const std::uint64_t type = ELF64_R_TYPE(entry.r_info);
        const bool is_data =
            (type == R_X86_64_64 || type == R_AARCH64_ABS64) && entry.r_offset % 8 == 0;
        if (!is_data && type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT &&
            type != R_AARCH64_JUMP_SLOT && type != R_AARCH64_GLOB_DAT)
          continue;
        auto* const slot = pointer<std::uint64_t>(base_ + entry.r_offset);
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(entry.r_info)];
        const std::uint64_t address =
            replacement(Import{names + symbol.st_name, read(slot),
                               ELF64_ST_BIND(symbol.st_info) == STB_WEAK, is_data});
        if (address == 0) continue;
        if (count == changes.size() || number(slot) / page != number(changes[0].first) / page)
          apply();
        changes[count++] = {slot, address};
      }
    }
    apply();
  }

 private:
  /// Other threads may be writing to it, and that is no fault of the application's.
  __attribute__((no_sanitize("address", "thread"))) static std::uint64_t read(
      const volatile std::uint64_t* slot) noexcept {
    return *slot;
  }

  static std::uint64_t number(const void* address) noexcept {
    return reinterpret_cast<std::uintptr_t>(address);
  }

  template <class T>
  static T* pointer(std::uint64_t address) noexcept {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] const Elf64_Phdr* part_at(std::uint32_t type,
                                          std::uint64_t address) const noexcept {
    for (const Elf64_Phdr& part : parts_) {
      if (part.p_type == type && address - base_ - part.p_vaddr < part.p_memsz) return &part;
    }
    return nullptr;
  }

  [[nodiscard]] Elf64_Dyn* dynamic_entry(std::int64_t tag) const noexcept {
    for (const Elf64_Phdr& part : parts_) {
      if (part.p_type != PT_DYNAMIC) continue;
      for (auto* entry = pointer<Elf64_Dyn>(base_ + part.p_vaddr); entry->d_tag != DT_NULL;
           ++entry) {
        if (entry->d_tag == tag) return entry;
      }
    }
    return nullptr;
  }

  /// 0 if the dynamic section lacks the tag.
  [[nodiscard]] std::uint64_t value(std::int64_t tag) const noexcept {
    const Elf64_Dyn* const entry = dynamic_entry(tag);
    return entry != nullptr ? entry->d_un.d_val : 0;
  }

  /// The loader adds the base to these addresses only where the dynamic section is writable.
  template <class T>
  [[nodiscard]] T* table(std::int64_t tag) const noexcept {
    const std::uint64_t address = value(tag);
    return pointer<T>(address != 0 && address < base_ ? base_ + address : address);
  }

  /// Only the hash table tells: the last symbol ends the chain of its highest bucket.
  [[nodiscard]] std::size_t symbol_count() const noexcept {
    const auto* const head = table<const std::uint32_t>(DT_GNU_HASH);
    if (head == nullptr) return 0;
    const std::span buckets{head + 4 + std::size_t{2} * head[2], head[0]};
    const std::uint32_t* const chains = buckets.data() + buckets.size();
    std::uint32_t last = *std::max_element(buckets.begin(), buckets.end());
    while ((chains[last - head[1]] & 1U) == 0) ++last;
    return std::size_t{last} + 1;
  }

  /// It skips `write` if a security policy keeps the memory read-only.
  template <class Write>
  void while_writable(std::uint64_t address, std::size_t size, Write write) const noexcept {
    const std::uint64_t page = address - address % page_size();
    const Elf64_Phdr* const segment = part_at(PT_LOAD, address);
    if (segment == nullptr) return;
    // The loader protects only the pages that this part fills to their end.
    const bool sealed = part_at(PT_GNU_RELRO, page + page_size() - 1) != nullptr;
    if ((segment->p_flags & PF_W) != 0 && !sealed) return write();
    const int usual = PROT_READ | ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0);
    if (::mprotect(pointer<void>(page), address + size - page, usual | PROT_WRITE) != 0) return;
    write();
    ::mprotect(pointer<void>(page), address + size - page, usual);
  }

  std::uint64_t base_;
  std::span<const Elf64_Phdr> parts_;
};

template <class Visit>
void for_each_loaded_object(Visit visit) noexcept {
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* argument) {
        (*static_cast<Visit*>(argument))(LoadedObject{*info});
        return 0;
      },
      &visit);
}

}  // namespace sideband::detail
