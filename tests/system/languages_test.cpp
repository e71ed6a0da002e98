// Programs in other languages. Each spends three times as long in `heavy` as in `light`.

#include <cmath>

#include "support/record_fixture.hpp"

namespace sideband::test {
namespace {

class Languages : public RecordFixture {
 protected:
  /// `path` leads from `root` to a function, whose name is put in place of `%`.
  static void expect_true(const Recording& recording, double percent, const std::string& root,
                          const std::string& path) {
    const auto count = [&](const char* function) {
      const std::string part = std::string{path}.replace(path.find('%'), 1, function);
      return static_cast<double>(
          recording.count([&](const Stack& stack) { return stack.has(root) && stack.has(part); }));
    };
    const double both = count("heavy") + count("light");
    ASSERT_GT(both, 200) << recording.describe();
    EXPECT_NEAR(count("heavy") / both, 0.75, 0.03 + 4 * std::sqrt(0.75 * 0.25 / both));
    EXPECT_GE(recording.whole(), percent) << recording.describe();
    EXPECT_LE(recording.share(";[jit];") + recording.share(";[unknown];"), 100 - percent)
        << recording.describe();
  }

  static std::string source(const std::string& name) {
    return source_path("tests/workloads/languages/" + name);
  }

  /// The runtimes leave their files in /tmp.
  Recording record_and_tidy(std::vector<std::string> command) {
    command.insert(command.begin(), {"sh", "-c", R"(echo $$; exec "$@")", "sh"});
    Recording recording = record(command);
    const std::string pid{trim(outcome_.out)};
    fs::remove(concat("/tmp/perf-", pid, ".map"));
    fs::remove(concat("/tmp/jit-", pid, ".dump"));
    return recording;
  }
};

TEST_F(Languages, Go) {
  for (const char* const how : {"work.go", "-ldflags='-s -w' work.go", "work.go with_c.go",
                                "-buildmode=pie -ldflags='-s -w' work.go with_c.go"}) {
    SCOPED_TRACE(how);
    shell(concat(R"(cp "$SOURCES"/*.go .; GOCACHE=)", build_path("go-cache"), " go build -o work ",
                 how));
    const Recording recording = record({"./work", "1.5"});
    expect_true(recording, 98, ";runtime.goexit;runtime.main;",
                ";main.main;main.outer;main.%;main.spin;");
    EXPECT_EQ(recording.count(";main.outer;main.callC;") > 10,
              std::string_view{how}.ends_with("with_c.go"))
        << recording.describe();
  }
}

TEST_F(Languages, Rust) {
  for (const char* const how : {"", "-C symbol-mangling-version=v0"}) {
    shell(concat(R"(rustc -O "$SOURCES/work.rs" )", how));
    expect_true(record({"./work", "1.5"}), 98, ";main;", ";work::main;work::%;<work::Mixer<");
  }
}

TEST_F(Languages, Node) {
  for (const char* const flag : {"--perf-basic-prof", "--perf-prof"})
    expect_true(record_and_tidy({"node", flag, "--no-turbo-inlining", source("work.js"), "2"}), 95,
                ";node::Start(", "% ");
}

TEST_F(Languages, Java) {
  shell(R"(javac -d . "$SOURCES/Work.java")");
  expect_true(
      record_and_tidy({"java", "-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions",
                       "-XX:+DumpPerfMapAtExit", "-XX:-Inline", "Work", "3"}),
      95, ";start_thread;", ";void Work.%();");
}

TEST_F(Languages, Python) {
  const std::string python =
      shell(concat("'", source_path("tests/workloads/languages/find-python.sh"), "' '",
                   build_path("python"), "'"));
  const Recording recording =
      record_and_tidy({std::string{trim(python)}, "-X", "perf", source("work.py"), "2"});
  expect_true(recording, 95, ";py::outer:", ";py::%:");
  EXPECT_GT(recording.share("work.py;_PyEval_EvalFrameDefault;"), 60) << recording.describe();
}

TEST_F(Languages, PostgresqlWithLlvm) {
  const std::string programs = files_in("/usr/lib/postgresql").back() + "/bin/";
  Launch launch = in_scratch({programs + "initdb", "--no-sync", "data"});
  launch.unprivileged = true;
  ASSERT_EQ(run(launch).status, 0);
  const std::string query =
      "select sum(a % 7 * b + a / 3 - b % 5) from generate_series(1, 4000) a, generate_series(1, "
      "4000) b";
  launch = profiled(
      {"sh", "-c",
       R"(echo "$1" | "$0" --single -D data -c jit_profiling_support=on -c jit_above_cost=0 postgres)",
       programs + "postgres", query},
      out_, {{"LD_PRELOAD", scratch_.copy_in(preload_path())}, {"JITDUMPDIR", scratch_.path()}});
  launch.unprivileged = true;
  launch.folder = scratch_.path();
  ASSERT_EQ(run(launch).status, 0);
  const Recording recording{out_};
  EXPECT_GT(recording.count([](const Stack& stack) {
    return stack.has(";PostgresMain;") && stack.has(";evalexpr_");
  }),
            20)
      << recording.describe();
  EXPECT_GE(recording.whole(), 95) << recording.describe();
  EXPECT_LE(recording.share(";[jit];"), 5) << recording.describe();
}

}  // namespace
}  // namespace sideband::test
