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

extern "C" void register_with_libgcc(const void* tables) __asm__("__register_frame");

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
std::uint64_t replaceable_function(std::string_view name) {
  for (const char* const known : {"malloc", "calloc", "realloc", "reallocarray", "free",
                                  "aligned_alloc", "posix_memalign", "memalign", "syscall"}) {
    if (name == known) return number(::dlsym(RTLD_DEFAULT, known));
  }
  return 0;
}

struct Namespace {
  Lmid_t id = 0;
  const link_map* own_libc = nullptr;
  const link_map* libc = nullptr;  ///< The application's.
  const link_map* last_adopted = nullptr;
};

Namespace& private_namespace() {
  static constinit Namespace space{};
  return space;
}

void* open_privately(const char* name, int flags);

/// The namespace has a C library of its own, whose locks no fork would release, and whose keys for
/// thread-specific data would collide with the application's. So all calls go to the application's.
void use_application_libc(const link_map& library) {
  const Namespace& space = private_namespace();
  const std::size_t libc_size = object_of(*space.own_libc).extent().size();
  object_of(library).redirect_imports([&](const LoadedObject::Import& import) -> std::uint64_t {
    const std::uint64_t offset = import.address - space.own_libc->l_addr;
    if (offset >= libc_size) return 0;
    if (std::string_view{import.name} == "dlopen")
      return number(reinterpret_cast<void*>(&open_privately));
    const std::uint64_t replaced = replaceable_function(import.name);
    return replaced != 0 ? replaced : space.libc->l_addr + offset;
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

/// An exception passes through libdw when memory runs out. Before glibc 2.35 and GCC 12, the
/// unwinder does not search other namespaces.
void register_unwind_tables(const link_map& library) {
  if (!base_name(library.l_name).starts_with("libdw")) return;
  if (const char* const tables = object_of(library).unwind_tables()) register_with_libgcc(tables);
}

/// Like `dlopen`. OpenSSL calls it too, for the providers that its configuration names. What it
/// loads stays.
void* open_privately(const char* name, int flags) {
  Namespace& space = private_namespace();
  void* const handle = ::dlmopen(space.id, name, RTLD_NOW | RTLD_NODELETE | (flags & RTLD_NOLOAD));
  for (const link_map* at = space.last_adopted->l_next; at != nullptr; at = at->l_next) {
    space.last_adopted = at;
    if (base_name(at->l_name).starts_with("ld-")) continue;
    OwnMemory::add(object_of(*at).extent().data(), object_of(*at).extent().size());
    use_application_libc(*at);
    // They would cost each forked child three page faults, and the agent's threads may still run.
    object_of(*at).drop_destructors();
    touch_thread_local_data(*at);
    register_unwind_tables(*at);
  }
  return handle;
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
  Namespace& space = private_namespace();
  if (own_libc == nullptr || ::dlinfo(own_libc, RTLD_DI_LMID, &space.id) != 0)
    return loader_error();
  space.libc = &map_of(libc);
  space.last_adopted = space.own_libc = &map_of(own_libc);
  OwnMemory::add(object_of(*space.own_libc).extent().data(),
                 object_of(*space.own_libc).extent().size());

  std::vector<void*> libraries;
  for (const std::string_view path : split(paths, ':')) {
    void* library = open_privately(std::string{path}.c_str(), 0);
    // On another machine, it may be in another folder.
    if (library == nullptr) library = open_privately(std::string{base_name(path)}.c_str(), 0);
    if (library == nullptr) return loader_error();
    libraries.push_back(library);
  }
  return bind_agent(libraries, split(prefixes, ':'));
}

}  // namespace sideband::detail
