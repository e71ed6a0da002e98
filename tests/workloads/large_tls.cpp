// A program with more thread-local data than a thread's default stack holds.

#include <array>

#include "burn.hpp"

namespace workload {

thread_local std::array<volatile char, 20'000'000> scratch;

WORKLOAD_FUNCTION void use_scratch() {
  scratch.back() = 1;
  burn(0.1);
}

}  // namespace workload

int main() { workload::use_scratch(); }
