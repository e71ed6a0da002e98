// Preloaded, it makes every name look-up last an hour.

#include <unistd.h>

extern "C" int getaddrinfo(const char* /*name*/, const char* /*service*/, const void* /*hints*/,
                           void** /*found*/) {
  ::sleep(3600);
  return -1;
}
