// A project outside the checkout, which has the header in two translation units and in a library
// with hidden visibility.

#include <sys/statvfs.h>

#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Packaging : public Test {
 protected:
  void SetUp() override {
    fs::copy(source_path("tests/packaging/consumer"), scratch_ / "project");
    // Moved after installing, and to a path with a space.
    shell(R"(cmake --install "$BUILD" --prefix "$PWD/staged" && mv staged "the prefix")");
  }

  void shell(const std::string& script) const {
    const Outcome outcome =
        run({.command = {"bash", "-e", "-c", script},
             .environment = {{"BUILD", build_path()}, {"SOURCE", source_path("")}},
             .folder = scratch_.path()});
    ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  }

  [[nodiscard]] Launch consumer(const std::map<std::string, std::string>& environment = {}) const {
    return {{scratch_ / "build/consumer", scratch_ / "other"}, environment};
  }

  void expect_one_agent_and_none_when_off() const {
    // `ls` too has one descriptor for the folder that it reads.
    const std::string descriptors = std::to_string(count_lines(run({{"ls", "/proc/self/fd"}}).out));
    EXPECT_THAT(run(consumer()).out,
                StartsWith("agents=0 threads=1 descriptors=" + descriptors + " "));
    SIDEBAND_NEEDS(user_sampling);
    EXPECT_THAT(run(consumer()).out, EndsWith("another=yes\n"));

    const Outcome on = run(consumer({{"SIDEBAND_DIR", scratch_ / "out"}}));
    EXPECT_THAT(on.out, AllOf(StartsWith("agents=1 "), EndsWith(descriptors + " another=no\n")));
    EXPECT_GT(Recording{scratch_ / "out"}.count(";main;consumer_work();"), 10);
    const std::string refusal = run(consumer({{"SIDEBAND_HZ", "x"}})).err;
    EXPECT_THAT(refusal, HasSubstr("SIDEBAND_HZ"));
    EXPECT_EQ(refusal.find("SIDEBAND_HZ"), refusal.rfind("SIDEBAND_HZ"))
        << "one message, not one a copy";
  }

  Scratch scratch_;
};

TEST_F(Packaging, FindPackageAndTheInstalledTool) {
  shell(
      R"(cmake -S project -B build -G Ninja -DCMAKE_PREFIX_PATH="$PWD/the prefix"; cmake --build build)");
  expect_one_agent_and_none_when_off();
  if (IsSkipped()) return;

  // The preload library and the header make one agent between them.
  EXPECT_TRUE(fs::exists(scratch_ / "the prefix/lib/libsideband-preload.so"));
  const Outcome recorded =
      run({{scratch_ / "the prefix/bin/sideband", "record", "-o", scratch_ / "both", "--",
            scratch_ / "build/consumer", scratch_ / "other"}});
  EXPECT_THAT(recorded.out, AllOf(StartsWith("agents=1 "), EndsWith("another=no\n")))
      << recorded.err;
  EXPECT_THAT(run({{scratch_ / "the prefix/bin/sideband", "report", scratch_ / "both"}}).out,
              HasSubstr("consumer_work()"));
}

TEST_F(Packaging, PkgConfigAndSetuid) {
  shell(R"(
    mv "the prefix" prefix; mkdir build
    export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig
    compile() { c++ -std=c++20 $(pkg-config --cflags sideband) "$@"; }
    echo '{ global: library_can_start; local: *; };' >exports
    compile -c project/main.cpp & compile -c project/second.cpp; wait $!
    compile -shared -fPIC -fvisibility=hidden -Wl,--version-script=exports,--gc-sections \
      project/library.cpp -o build/libhidden.so $(pkg-config --libs sideband)
    compile main.o second.o -o build/consumer "$PWD/build/libhidden.so" $(pkg-config --libs sideband))");
  expect_one_agent_and_none_when_off();

  SIDEBAND_NEEDS(root);
  struct statvfs disk {};
  ::statvfs(scratch_.path().c_str(), &disk);
  if ((disk.f_flag & ST_NOSUID) != 0) GTEST_SKIP() << "the temporary folder is mounted nosuid";
  shell("chown nobody build/consumer; chmod u+s build/consumer");
  const Outcome outcome = run(consumer({{"SIDEBAND_DIR", scratch_ / "untrusted"}}));
  EXPECT_THAT(outcome.out, StartsWith("agents=0 "));
  EXPECT_THAT(outcome.err, HasSubstr("not trusted in a setuid"));
  EXPECT_FALSE(fs::exists(scratch_ / "untrusted"));
}

TEST_F(Packaging, FetchContentFromGit) {
  shell(R"(
    git init -q -b main origin
    cp -r "$SOURCE"/{CMakeLists.txt,cmake,include} origin
    git -C origin add .
    git -C origin -c user.name=test -c user.email=test@localhost commit -q -m copy
    cmake -S project -B build -G Ninja -DSIDEBAND_GIT_URL="file://$PWD/origin"
    cmake --build build)");
  expect_one_agent_and_none_when_off();
}

}  // namespace
}  // namespace sideband::test
