// Functions whose debug info gives a wrong value to a reader that takes it at its word.

#include "burn.hpp"

extern "C" long library_sum(long left, unsigned char right);

int count = 1;
int limit = 2;

namespace other {
int count = 3;
int total = 4;
}  // namespace other

namespace shop {

int limit = 5;

[[gnu::always_inline]] inline void use(long value) { asm volatile("" : : "g"(value) : "memory"); }

WORKLOAD_FUNCTION void sink(const void* place) { asm volatile("" : : "g"(place) : "memory"); }

struct Till {
  int count;

  WORKLOAD_FUNCTION void charge(const char* name) const {
    sink(name);
    use(count);
  }
};

WORKLOAD_FUNCTION int raise(int number) {
  number += 5;        // before the first raise
  number += 20;       // before the second raise
  return number * 2;  // after both raises
}

WORKLOAD_FUNCTION void declare(int price) {
  {
    sink(nullptr);  // before the declarations
    const int price = 8;
    const int later = 9;
    sink(&price);
    sink(&later);  // after the declarations
  }
  use(price);
}

WORKLOAD_FUNCTION int leave_early(int a, int b, int c, int d, int e, int f, int g, int h,
                                  int last) {
  if (a == 1) {
    return b * c + d + e + f;  // before the frame
  }
  sink(nullptr);
  sink(nullptr);  // in the frame
  return b + g + h + last;
}

/// Never called. If the linker drops it, its rows cover the addresses of all other code.
void dropped() { asm volatile(".fill 131072, 1, 0"); }

}  // namespace shop

int main() {
  const shop::Till till{6};
  till.charge("ada");
  shop::use(shop::raise(100));
  shop::declare(7);
  shop::use(shop::leave_early(1, 2, 3, 4, 5, 6, 7, 8, -9));
  shop::use(shop::leave_early(0, 2, 3, 4, 5, 6, 7, 8, -9));
  shop::use(library_sum(count + limit + other::count + other::total + shop::limit, 0));
}
