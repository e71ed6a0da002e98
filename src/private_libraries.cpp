#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/agent/libraries.hpp"
#include "sideband/detail/config/url.hpp"
#include "sideband/detail/os/loaded_object.hpp"

// The preload library must not bring a library into the process: an application that ships its own
// copy would get ours. So it needs only the C library, and loads the others into a link-map
// namespace of their own.

namespace sideband::detail {

namespace {

std::uint64_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

const link_map& map_of(void* handle) {
  link_map* map = nullptr;
  ::dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return *map;
}

/// A shared library begins with its ELF header.
LoadedObject object_of(const link_map& map) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
  const auto* const start = reinterpret_cast<const char*>(map.l_addr);
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(start);
  dl_phdr_info info{};
  info.dlpi_addr = map.l_addr;
  info.dlpi_phdr = reinterpret_cast<const Elf64_Phdr*>(start + header.e_phoff);
  info.dlpi_phnum = header.e_phnum;
  return LoadedObject{info};
}

/// The application may have replaced these. 0 for other names.
std::uint64_t allocator_function(std::string_view name) {
  for (const std::string_view known : {"malloc", "calloc", "realloc", "reallocarray", "free",
                                       "aligned_alloc", "posix_memalign", "memalign"}) {
    if (name == known)
      return number(::dlsym(RTLD_DEFAULT,
                            known.data()));  // NOLINT(bugprone-suspicious-stringview-data-usage)
  }
  return 0;
}

/// The namespace has a C library of its own, whose locks no fork would release, and whose keys for
/// thread-specific data would collide with the application's. So all calls go to the application's.
void use_application_libc(const link_map& library, const link_map& own_libc, const link_map& libc) {
  const std::size_t libc_size = object_of(own_libc).extent().size();
  object_of(library).redirect_imports([&](const LoadedObject::Import& import) -> std::uint64_t {
    const std::uint64_t offset = import.address - own_libc.l_addr;
    if (offset >= libc_size) return 0;
    const std::uint64_t replaced = allocator_function(import.name);
    return replaced != 0 ? replaced : libc.l_addr + offset;
  });
}

/// Before glibc 2.39, a thread's access to any library's thread-local data stays on a slow path
/// until it has touched that of the newest library.
void touch_thread_local_data(const link_map& library) {
  std::array<std::size_t, 2> module_and_offset{};
  ::dlinfo(const_cast<link_map*>(&library), RTLD_DI_TLS_MODID, module_and_offset.data());
  auto* const find =
      reinterpret_cast<void* (*)(std::size_t*)>(::dlsym(RTLD_DEFAULT, "__tls_get_addr"));
  if (module_and_offset[0] != 0 && find != nullptr) find(module_and_offset.data());
}

/// The build has made the agent's references to those libraries weak, so that it loads without
/// them.
Result<void> bind_agent(const std::vector<void*>& libraries,
                        const std::vector<std::string_view>& prefixes) {
  const char* missing = nullptr;
  for_each_loaded_object([&](const LoadedObject& object) {
    if (!object.contains(reinterpret_cast<const void*>(&bind_agent))) return;
    OwnMemory::add(object.extent().data(), object.extent().size());
    object.redirect_imports([&](const LoadedObject::Import& import) -> std::uint64_t {
      if (!import.is_weak) return 0;
      for (const std::string_view prefix : prefixes) {
        if (!std::string_view{import.name}.starts_with(prefix)) continue;
        for (void* const library : libraries) {
          if (const void* const found = ::dlsym(library, import.name)) return number(found);
        }
        missing = import.name;
      }
      return 0;
    });
  });
  if (missing == nullptr) return {};
  return Error{concat("a library on this machine is too old: it lacks ", missing), ELIBBAD};
}

Error loader_error() { return {concat("cannot load a library: ", ::dlerror()), ELIBACC}; }

}  // namespace

Result<void> load_private_libraries(const Config& config) {
  // The build gives these lists. A library's path follows those of the libraries that it needs.
  const auto url = Url::parse(config.url);
  const bool tls = url && url->secure;
  const std::string paths = concat(SIDEBAND_LIBRARIES, url ? SIDEBAND_UPLOAD_LIBRARIES : "",
                                   tls ? SIDEBAND_TLS_LIBRARIES : "");
  const std::string prefixes = concat(SIDEBAND_PREFIXES, url ? SIDEBAND_UPLOAD_PREFIXES : "",
                                      tls ? SIDEBAND_TLS_PREFIXES : "");

  void* const libc = ::dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  void* const own_libc =
      libc != nullptr ? ::dlmopen(LM_ID_NEWLM, map_of(libc).l_name, RTLD_LAZY) : nullptr;
  Lmid_t space = 0;
  if (own_libc == nullptr || ::dlinfo(own_libc, RTLD_DI_LMID, &space) != 0) return loader_error();
  std::vector<void*> libraries;
  for (const std::string_view path : split(paths, ':')) {
    // On another machine, it may be in another folder.
    for (const std::string_view name : {path, base_name(path)}) {
      libraries.push_back(::dlmopen(space, std::string{name}.c_str(), RTLD_NOW));
      if (libraries.back() != nullptr) break;
      libraries.pop_back();
      if (name != path) return loader_error();
    }
  }

  for (const link_map* at = &map_of(own_libc); at != nullptr; at = at->l_next) {
    if (base_name(at->l_name).starts_with("ld-")) continue;
    const std::span<const char> extent = object_of(*at).extent();
    OwnMemory::add(extent.data(), extent.size());
    if (at == &map_of(own_libc)) continue;
    use_application_libc(*at, map_of(own_libc), map_of(libc));
    touch_thread_local_data(*at);
  }
  return bind_agent(libraries, split(prefixes, ':'));
}

}  // namespace sideband::detail
