// Preloaded, it ends a process in which a thread of the agent's calls a function of the C library
// that takes a lock. A child that is forked at that moment would inherit the lock, taken for good.

#include <dlfcn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <string_view>

namespace {

/// None of the functions takes more than three words.
long call(const char* function, long first, long second, long third) {
  std::array<char, 16> thread{};
  ::prctl(PR_GET_NAME, thread.data());
  if (std::string_view{thread.data()}.starts_with("sideband-")) {
    const std::string_view name{function};
    ::_exit(::write(STDERR_FILENO, name.data(), name.size()) > 0 ? 99 : 98);
  }
  return reinterpret_cast<long (*)(long, long, long)>(::dlsym(RTLD_NEXT, function))(first, second,
                                                                                    third);
}

}  // namespace

#define FORBID(function)                                           \
  long forbidden_##function(long, long, long) __asm__(#function);  \
  long forbidden_##function(long first, long second, long third) { \
    return call(#function, first, second, third);                  \
  }

FORBID(strerror)
FORBID(strerror_r)
FORBID(strsignal)
FORBID(gettext)
FORBID(dcgettext)
FORBID(setlocale)
FORBID(gmtime_r)
FORBID(localtime_r)
FORBID(mktime)
FORBID(timegm)
FORBID(dl_iterate_phdr)
FORBID(getpwuid)
FORBID(random)
