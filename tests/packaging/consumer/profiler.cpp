#include <sideband/auto.hpp>
