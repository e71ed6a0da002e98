// Preloaded, it ends a process that looks a name up through the C library, whose locks a fork can
// catch.

#include <unistd.h>

extern "C" int getaddrinfo(const char* /*name*/, const char* /*service*/, const void* /*hints*/,
                           void** /*found*/) {
  ::_exit(99);
}
