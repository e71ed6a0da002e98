#include "sideband/detail/os/loaded_object.hpp"

#include <dlfcn.h>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

int destructions_at_unload(bool drops) {
  int count = 0;
  void* const library = ::dlopen(workload_path("libwith_destructor.so").c_str(), RTLD_NOW);
  void* const variable = ::dlsym(library, "destructions");
  *static_cast<int**>(variable) = &count;
  const auto drop = [](dl_phdr_info* info, std::size_t, void* address) {
    if (const LoadedObject object{*info}; object.contains(address)) object.drop_destructors();
    return 0;
  };
  if (drops) ::dl_iterate_phdr(drop, variable);
  ::dlclose(library);
  return count;
}

TEST(LoadedObjects, DroppedDestructorsDoNotRun) {
  EXPECT_EQ(destructions_at_unload(false), 1);
  EXPECT_EQ(destructions_at_unload(true), 0);
}

}  // namespace
}  // namespace sideband::test
