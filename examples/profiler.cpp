// All that a service needs in order to be profiled. SIDEBAND_DIR switches it on.

#include <sideband/auto.hpp>
