// Debian's servers under default settings, against the CPU time that the kernel charged them.

#include <csignal>

#include "support/servers.hpp"
#include "support/users.hpp"

namespace sideband::test {
namespace {

class Services : public AsEachUser {
 protected:
  /// Each service uses about five seconds, so a share has a standard error of up to three points.
  [[nodiscard]] Recording expect_share(const Outcome& outcome, double percent) const {
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, Not(HasSubstr("malloc")));
    const Recording recording{out_};
    const double share = 100 * recording.millis(";") / outcome.cpu_millis;
    std::cout << share << "% of " << outcome.cpu_millis << " ms\n";
    EXPECT_THAT(share, AllOf(Ge(percent), Le(106 + 100 * stolen_.millis() / outcome.cpu_millis)))
        << recording.describe();
    EXPECT_THAT(recording.health().unsampled, IsEmpty());
    EXPECT_THAT(files_in(out_), SizeIs(1));
    return recording;
  }
};

TEST_P(Services, NginxWithItsWorkers) {
  const std::string port = free_port();
  fs::copy_file(source_path("docs/tool.md"), scratch_ / "page");
  fs::permissions(scratch_ / "page", fs::perms::all);
  std::string temporary;
  for (const char* const kind : {"client_body", "proxy", "fastcgi", "uwsgi", "scgi"})
    temporary += concat(kind, "_temp_path tmp;");
  write_whole(scratch_ / "nginx.conf",
              concat("user www-data; daemon off; worker_processes 2; pid pid; events {} http { "
                     "access_log off; "
                     "gzip on; gzip_types *; gzip_comp_level 9; ",
                     temporary, "server { listen 127.0.0.1:", port, " reuseport; root .; } }"));
  Process nginx{service({"/usr/sbin/nginx", "-p", scratch_.path(), "-e", "log", "-c", "nginx.conf"},
                        {{"SIDEBAND_HZ", "499"}})};
  const auto fetch = [&](const std::string& query) {
    return run({{"curl", "-s", "--compressed", concat("http://127.0.0.1:", port, "/page", query)}})
        .out;
  };
  ASSERT_TRUE(eventually([&] { return !fetch("").empty(); })) << nginx.errors();
  EXPECT_TRUE(fetch("") == read_whole(scratch_ / "page"));
  for (int client = 0; client < 20; ++client) fetch("?[1-400]");
  ::kill(nginx.pid(), SIGQUIT);
  const Recording recording = expect_share(nginx.finish(), 88);
  EXPECT_THAT(recording.millis_by_pid(";deflate;"), SizeIs(2));
  if (GetParam() == User::root) {
    EXPECT_GT(recording.count(";do_syscall_64;"), 0);
  }
}

TEST_P(Services, PythonWithAPool) {
  const Outcome outcome = run(service({"/usr/bin/python3", "-c", R"(
import multiprocessing, time
def work(seconds):
    import _decimal
    end = time.process_time() + seconds
    while time.process_time() < end: _decimal.Decimal(2).ln()
with multiprocessing.Pool(2) as pool: pool.map(work, [0.25] * 16))"}));
  const Recording recording = expect_share(outcome, 95);
  EXPECT_THAT(recording.millis_by_pid(";_decimal."), SizeIs(2));
  EXPECT_GT(recording.whole(), 95);
}

INSTANTIATE_TEST_SUITE_P(Accuracy, Services, Values(User::root, User::ordinary), &user_name);

/// PostgreSQL refuses to run as root.
using Database = Services;

TEST_P(Database, PostgresqlWithAConnectionForEachQuery) {
  const std::string programs = files_in("/usr/lib/postgresql").back() + "/bin/";
  const auto client = [&](std::vector<std::string> command) {
    command.front().insert(0, programs);
    return run({.command = command,
                .environment = {{"PGHOST", scratch_.path()}, {"PGDATABASE", "postgres"}},
                .unprivileged = true,
                .folder = scratch_.path()})
        .status;
  };
  ASSERT_EQ(client({"initdb", "--no-sync", "data"}), 0);
  Process server{service({programs + "postgres", "-D", "data", "-k", scratch_.path(), "-h", ""},
                         {{"SIDEBAND_HZ", "499"}})};
  ASSERT_TRUE(eventually([&] { return client({"pg_isready"}) == 0; })) << server.errors();
  ASSERT_EQ(client({"pgbench", "-i"}), 0);
  ASSERT_EQ(client({"pgbench", "-S", "-C", "-T", "5"}), 0);
  ::kill(server.pid(), SIGINT);
  const Recording recording = expect_share(server.finish(), 90);
  EXPECT_THAT(recording.millis_by_pid(";PostgresMain;"), SizeIs(Gt(100)));
}

INSTANTIATE_TEST_SUITE_P(Accuracy, Database, Values(User::ordinary), &user_name);

}  // namespace
}  // namespace sideband::test
