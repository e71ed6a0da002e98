// The compiled library, as a user gets it: installed, and then moved.

#include <sstream>

#include "packaging/installed.hpp"
#include "support/samples.hpp"

namespace sideband::test {
namespace {

class CompiledPackage : public InstalledPackage {
 protected:
  /// `program` works for a good while in `function`, under the label `key`.
  void expect_profile(const std::vector<std::string>& program, const std::string& function,
                      const std::string& key) {
    SCOPED_TRACE(program.back());
    const std::string out = scratch_ / ("out" + std::to_string(++runs_));
    const Outcome outcome = run(
        {.command = program,
         .environment = {{"SIDEBAND_DIR", out}, {"LD_LIBRARY_PATH", scratch_ / "the prefix/lib"}},
         .unprivileged = true});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    const Samples samples = Samples{out}.with(function);
    EXPECT_GT(samples.count(), 10) << outcome.err;
    EXPECT_LT(samples.with(";", {{key, ""}}).count(), samples.count() / 2);
  }

  int runs_ = 0;
};

TEST_F(CompiledPackage, ServesCAndCppThroughPkgConfigStaticAndShared) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  ASSERT_NO_FATAL_FAILURE(shell(R"sh(
    cp -r "the prefix" prefix
    export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig
    flags=$(pkg-config --cflags sideband-compiled)
    cc -std=c99 -pedantic-errors -Wall -Wextra -Werror $flags -c "$SOURCE/examples/primes.c"
    c++ -std=c++20 -fno-exceptions -fno-rtti $flags -c project/{linked,profiler}.cpp
    shared=$(pkg-config --libs sideband-compiled)
    static="-l:libsideband.a -Wl,--as-needed $(pkg-config --static --libs sideband-compiled)"
    cc primes.o $shared -o c-shared
    cc primes.o $static -o c-static
    c++ linked.o profiler.o $shared -o cpp-shared
    c++ linked.o profiler.o $static -o cpp-static
    test "$(readelf -d c-* cpp-* | grep -c libsideband)" = 2)sh"));
  for (const std::string kind : {"shared", "static"}) {
    expect_profile({scratch_ / ("c-" + kind)}, ";count_primes", "range");
    expect_profile({scratch_ / ("cpp-" + kind)}, ";main", "route");
  }
}

TEST_F(CompiledPackage, ServesACMakeProjectThatHasOnlyC) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  ASSERT_NO_FATAL_FAILURE(shell(R"(
    cp "$SOURCE/examples/primes.c" project/c
    cmake -S project/c -B found -G Ninja -DCMAKE_PREFIX_PATH="$PWD/the prefix"
    cmake --build found)"));
  expect_profile({scratch_ / "found/compiled"}, ";count_primes", "range");
  expect_profile({scratch_ / "found/compiled_shared"}, ";count_primes", "range");
}

TEST_F(CompiledPackage, ServesAnotherLanguage) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  expect_profile({"/usr/bin/python3", scratch_.copy_in(source_path("examples/primes.py"))},
                 ";_PyEval_EvalFrameDefault", "range");
}

TEST_F(CompiledPackage, ServesAPluginThatHasMuchThreadLocalDataAndIsUnloaded) {
  SIDEBAND_NEEDS(user_sampling);
  ASSERT_NO_FATAL_FAILURE(shell(R"sh(
    cp -r "the prefix" prefix
    export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig
    printf '#include <sideband/auto.hpp>\nthread_local char buffer[65536];' >plugin.cpp
    c++ -std=c++20 -fPIC $(pkg-config --cflags sideband-compiled) -c plugin.cpp
    c++ -shared plugin.o $(pkg-config --libs sideband-compiled) -Wl,-rpath,$PWD/prefix/lib -o shared.so
    c++ -shared plugin.o -l:libsideband.a -Wl,--as-needed $(pkg-config --static --libs sideband-compiled) -o static.so
    echo '{ local: *; };' >none.map
    c++ -shared plugin.o $(pkg-config --libs sideband-compiled) -Wl,-rpath,$PWD/prefix/lib \
      -Wl,--version-script=none.map -o hidden.so)sh"));
  for (const std::string kind : {"shared", "static", "hidden"}) {
    const Outcome outcome = run({{"/usr/bin/python3", "-c",
                                  "import ctypes, _ctypes, sys, time\n"
                                  "_ctypes.dlclose(ctypes.CDLL(sys.argv[1])._handle)\n"
                                  "while time.process_time() < 0.5: sum(range(9999))",
                                  scratch_ / (kind + ".so")},
                                 {{"SIDEBAND_DIR", scratch_ / kind}}});
    ASSERT_EQ(outcome.status, 0) << kind << outcome.err;
    EXPECT_GT(Samples{scratch_ / kind}.with(";_PyEval_EvalFrameDefault").count(), 10) << kind;
  }
}

TEST_F(CompiledPackage, AnotherLayoutOfTheStandardLibraryFailsToLink) {
  shell(R"sh(
    printf '#include <sideband/agent.hpp>\nint main() { return !sideband::Agent::start({}); }' >a.cpp
    build() {
      c++ -std=c++20 -DSIDEBAND_COMPILED -I"the prefix/include" "$@" a.cpp "the prefix/lib/libsideband.so"
    }
    build
    for macro in _GLIBCXX_DEBUG _GLIBCXX_USE_CXX11_ABI=0; do
      build -D$macro 2>&1 | grep 'undefined reference to .*Agent::start'
    done)sh");
}

TEST_F(CompiledPackage, TooOldALibraryIsNamedWithTheVersionThatIsNeeded) {
  // libbpf 0.5, as in Ubuntu 22.04, has no header with its version.
  fs::create_directories(scratch_ / "old/include/bpf");
  write_whole(scratch_ / "old/include/bpf/libbpf.h", "");
  write_whole(scratch_ / "old/include/zstd.h",
              "#define ZSTD_VERSION_MAJOR    1\n#define ZSTD_VERSION_MINOR    3\n");
  for (const std::string& project : {source_path(""), scratch_ / "project/c"}) {
    fs::remove_all(scratch_ / "build");
    const Outcome outcome =
        run({{"cmake", "-S", project, "-B", scratch_ / "build",
              "-DCMAKE_PREFIX_PATH=" + scratch_ / "old;" + scratch_ / "the prefix"}});
    EXPECT_NE(outcome.status, 0);
    // CMake wraps its messages.
    EXPECT_THAT(outcome.err, AllOf(ContainsRegex(R"(libbpf\s+1\.0\s+or\s+later)"),
                                   ContainsRegex(R"(has\s+1\.3)")));
  }
}

TEST_F(CompiledPackage, HeadersIncludeNothingOfTheAgent) {
  ASSERT_NO_FATAL_FAILURE(shell(R"(
    printf '#include <sideband/%s.hpp>\n' auto agent config labels >all.cpp
    c++ -std=c++20 -DSIDEBAND_COMPILED -I"the prefix/include" -M all.cpp >included)"));
  EXPECT_THAT(read_whole(scratch_ / "included"),
              AllOf(HasSubstr("running_agent.hpp"), Not(HasSubstr("runtime.hpp")),
                    Not(ContainsRegex("libbpf|libdw|liburing|zstd|openssl|protozero"))));
}

TEST_F(CompiledPackage, ExportsOnlyThePublicNamesAndThePreloadLibraryNone) {
  const auto exports = [&](const std::string& library) {
    return run({{"nm", "-DCj", "--defined-only", scratch_ / ("the prefix/lib/" + library)}});
  };
  const std::string header = read_whole(source_path("include/sideband/sideband.h"));
  std::vector<std::string> cpp_names;
  std::size_t c_names = 0;
  std::istringstream lines{exports("libsideband.so").out};
  for (std::string name; std::getline(lines, name);) {
    if (name.starts_with("sideband::")) {
      name.erase(name.find('('));
      cpp_names.push_back(name.substr(name.find("::", 10) + 2));
    } else {
      EXPECT_THAT(header, HasSubstr(" " + name + "("));
      ++c_names;
    }
  }
  EXPECT_EQ(c_names, 16U);
  EXPECT_THAT(cpp_names, UnorderedElementsAre("Agent::start_impl", "Agent::start_from_environment",
                                              "Config::from_env_impl"));
  EXPECT_THAT(exports("libsideband-preload.so"), FieldsAre(0, "", _, _, _));
}

}  // namespace
}  // namespace sideband::test
