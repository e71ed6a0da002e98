// The compiled library's copy of the agent. With this macro, the public headers emit their
// definitions here for others to link.
#define SIDEBAND_BUILDING_LIBRARY

#include "sideband/agent.hpp"
