// A project outside the checkout, with the header-only agent. Compiling that is slow, so each way
// to get Sideband builds one part: pkg-config an object, FetchContent a library with hidden
// visibility, and find_package the program that has all three copies.

#include <sys/statvfs.h>

#include "packaging/installed.hpp"
#include "support/samples.hpp"

namespace sideband::test {
namespace {

class Packaging : public InstalledPackage {
 protected:
  [[nodiscard]] Launch consumer(const std::string& program,
                                const std::map<std::string, std::string>& environment = {}) const {
    return {{scratch_ / program, scratch_ / "other"}, environment};
  }

  void expect_one_agent_and_none_when_off(const std::string& program) const {
    SCOPED_TRACE(program);
    // `ls` too has one descriptor for the folder that it reads.
    const std::string descriptors = std::to_string(count_lines(run({{"ls", "/proc/self/fd"}}).out));
    EXPECT_THAT(run(consumer(program)).out,
                AllOf(StartsWith("agents=0 threads=1 descriptors=" + descriptors + " "),
                      EndsWith("another=yes\n")));

    const std::string out = scratch_ / (program + ".out");
    const Outcome on = run(consumer(program, {{"SIDEBAND_DIR", out}}));
    EXPECT_THAT(on.out, AllOf(StartsWith("agents=1 "), EndsWith(descriptors + " another=no\n")));
    EXPECT_GT(Recording{out}.count(";main;consumer_work();"), 10) << on.err;
    EXPECT_GT(Samples{out}.with("consumer_work", {{"route", "/work"}}).count(), 10);
    const std::string refusal = run(consumer(program, {{"SIDEBAND_HZ", "x"}})).err;
    EXPECT_THAT(refusal, HasSubstr("SIDEBAND_HZ"));
    EXPECT_EQ(refusal.find("SIDEBAND_HZ"), refusal.rfind("SIDEBAND_HZ"))
        << "one message, not one a copy";
  }

  void expect_one_agent_with_the_installed_preload(const std::string& program) const {
    const std::string tool = scratch_ / "the prefix/bin/sideband";
    fs::remove_all(scratch_ / "both");
    const Outcome recorded = run(
        {{tool, "record", "-o", scratch_ / "both", "--", scratch_ / program, scratch_ / "other"}});
    EXPECT_THAT(recorded.out, AllOf(StartsWith("agents=1 "), EndsWith("another=no\n")))
        << recorded.err;
    EXPECT_THAT(run({{tool, "report", scratch_ / "both"}}).out, HasSubstr("consumer_work()"));
  }

  void expect_setuid_to_stay_off(const std::string& program) const {
    SIDEBAND_NEEDS(root);
    struct statvfs disk {};
    ::statvfs(scratch_.path().c_str(), &disk);
    if ((disk.f_flag & ST_NOSUID) != 0) GTEST_SKIP() << "the temporary folder is mounted nosuid";
    shell("chown nobody " + program + "; chmod u+s " + program);
    const Outcome outcome = run(consumer(program, {{"SIDEBAND_DIR", scratch_ / "untrusted"}}));
    EXPECT_THAT(outcome.out, StartsWith("agents=0 "));
    EXPECT_THAT(outcome.err, HasSubstr("not trusted in a setuid"));
    EXPECT_FALSE(fs::exists(scratch_ / "untrusted"));
  }
};

TEST_F(Packaging, DebianPackageHasEverythingAndNamesItsLibraries) {
  shell(R"(cpack --config "$BUILD/CPackConfig.cmake" -B . >/dev/null
           dpkg-deb -c sideband_*.deb >contents
           dpkg-deb -I sideband_*.deb triggers >>contents
           dpkg-deb -f sideband_*.deb Depends >>contents)");
  for (const char* const part :
       {"/bin/sideband\n", "/libsideband-preload.so", "/libsideband.a", "/auto.hpp",
        "/man1/sideband.1", "/completions/sideband", "/sideband-collect.service", "/alerts.yml",
        "libbpf", "libc-ares", "ldconfig"})
    EXPECT_THAT(read_whole(scratch_ / "contents"), HasSubstr(part));
}

TEST_F(Packaging, PkgConfigFetchContentAndFindPackage) {
  ASSERT_NO_FATAL_FAILURE(shell(R"sh(
    cp -r "the prefix" prefix
    export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig
    c++ -std=c++20 $(pkg-config --cflags sideband) -fno-exceptions -fno-rtti -c project/main.cpp
    c++ -std=c++20 $(pkg-config --cflags sideband) -c project/work.cpp &

    git init -q -b main origin
    cp -r "$SOURCE"/{CMakeLists.txt,cmake,include,src} origin
    git -C origin add .
    git -C origin -c user.name=test -c user.email=test@localhost commit -q -m copy
    cmake -S project -B fetched -G Ninja -DSIDEBAND_GIT_URL="file://$PWD/origin" \
      -DSIDEBAND_USE_OPENSSL=OFF
    cmake --build fetched
    test -z "$(find fetched -name 'libsideband*')"
    wait $!
    c++ main.o work.o fetched/libhidden.so -Wl,-rpath,"$PWD/fetched" $(pkg-config --libs sideband) -o plain

    cmake -S project -B found -G Ninja -DCMAKE_PREFIX_PATH="$PWD/the prefix" \
      -DPARTS="$PWD/main.o;$PWD/work.o;$PWD/fetched/libhidden.so"
    cmake --build found

    # Each form of the compiled library, beside two header-only copies.
    c++ -std=c++20 -DSIDEBAND_COMPILED -Iprefix/include -c project/profiler.cpp
    for form in a so; do
      c++ main.o work.o profiler.o fetched/libhidden.so -Wl,-rpath,"$PWD/fetched:$PWD/prefix/lib" \
        -Wl,--whole-archive,--no-as-needed prefix/lib/libsideband.$form -Wl,--no-whole-archive \
        $(pkg-config --libs sideband) -o mixed-$form
    done)sh"));

  SIDEBAND_NEEDS(user_sampling);
  expect_one_agent_and_none_when_off("plain");
  for (const char* const program : {"found/consumer", "mixed-a", "mixed-so"}) {
    expect_one_agent_and_none_when_off(program);
    expect_one_agent_with_the_installed_preload(program);
  }
  // A program without an agent loads the library, and tries to unload it.
  const Outcome loaded = run({{"python3", "-c",
                               "import ctypes, _ctypes, sys, "
                               "time\n_ctypes.dlclose(ctypes.CDLL(sys.argv[1])._handle)\nwhile "
                               "time.process_time() < 0.6: pass",
                               scratch_ / "fetched/libhidden.so"},
                              {{"SIDEBAND_DIR", scratch_ / "loaded"}}});
  EXPECT_EQ(loaded.status, 0) << loaded.err;
  EXPECT_GT(Recording{scratch_ / "loaded"}.count("Py_"), 10);

  // The library starts first, and has no OpenSSL.
  const Outcome secure = run(consumer("plain", {{"SIDEBAND_URL", "https://127.0.0.1:1"}}));
  EXPECT_THAT(secure.out, StartsWith("agents=0 "));
  EXPECT_THAT(secure.err, HasSubstr("https needs OpenSSL"));
  expect_setuid_to_stay_off("plain");
}

TEST_F(Packaging, LinkingThePreloadLibraryStandsInForTheHeader) {
  SIDEBAND_NEEDS(user_sampling);
  ASSERT_NO_FATAL_FAILURE(shell(R"(
    c++ -std=c++20 -I"the prefix/include" project/linked.cpp -o linked -L"the prefix/lib" \
      -Wl,-rpath,"$PWD/the prefix/lib" -Wl,--no-as-needed -lsideband-preload)"));
  const std::string out = scratch_ / "out";
  EXPECT_EQ(run(consumer("linked", {{"SIDEBAND_DIR", out}})).status, 0);
  EXPECT_GT(Samples{out}.with(";main", {{"route", "/linked"}}).count(), 10);
}

}  // namespace
}  // namespace sideband::test
