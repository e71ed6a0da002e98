// Prints how many agents, threads and descriptors it has, and whether its library could
// start another agent in the folder that it is given.

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sideband/labels.hpp>
#include <string>

void consumer_work();
extern "C" bool library_can_start(const char* dir);

int main(int /*count*/, char** arguments) {
  using Folder = std::filesystem::directory_iterator;
  int agents = 0;
  for (const auto& thread : Folder{"/proc/self/task"}) {
    std::string name;
    std::ifstream{thread.path() / "comm"} >> name;
    agents += name == "sideband-log" ? 1 : 0;
  }
  const long threads = std::distance(Folder{"/proc/self/task"}, {});
  const long descriptors = std::distance(Folder{"/proc/self/fd"}, {});
  const sideband::Label route{"route", "/work"};
  consumer_work();
  std::printf("agents=%d threads=%ld descriptors=%ld another=%s\n", agents, threads, descriptors,
              library_can_start(arguments[1]) ? "yes" : "no");
}
