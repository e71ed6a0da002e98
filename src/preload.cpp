// The agent as a library for LD_PRELOAD. It exports no symbol, so it replaces nothing of the
// application's.

#include "sideband/auto.hpp"
