#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/version.hpp"

// The types of <sideband/config.hpp>. They live here because every layer reads them.

namespace sideband::inline v0_3_0 {

namespace detail {
/// An unused parameter of the compiled library's C++ functions. It puts the standard library's
/// types into their linker names, so a program whose strings or vectors have another layout, as
/// with `_GLIBCXX_DEBUG`, fails to link. Otherwise it would corrupt memory.
using StandardLibraryTag = const std::vector<std::string>*;

/// How much of a deep stack is read.
inline constexpr std::size_t kMaxStackBytes = std::size_t{264} << 10U;
}  // namespace detail

enum class BpfMode : std::uint8_t {
  automatic,  ///< `host`, unless another agent that shares the cache folder does that.
  host,       ///< Sample every BPF program on the host.
  self,       ///< Name BPF frames only under this process's threads.
  off,
};

enum class SampleEvent : std::uint8_t { cpu_clock, cycles };

enum class SamplerMode : std::uint8_t {
  automatic,  ///< `perf` if it may see the kernel, or else `timer`.
  perf,
  timer,  ///< A CPU timer and a signal for each thread. It sees no kernel or BPF frames.
};

/// Where perf events are placed.
enum class Arrangement : std::uint8_t {
  automatic,  ///< `threads`, until `cpus` suits the service better and is allowed.
  threads,    ///< One for each thread on each CPU.
  cpus,       ///< One for each CPU, with a BPF filter.
};

enum class ForkMode : std::uint8_t {
  follow,  ///< Forked children are in the same profile.
  ignore,  ///< They are left alone.
};

enum class SymbolMode : std::uint8_t {
  names,
  lines,  ///< Also files, lines and inlined frames, from DWARF.
};

enum class IoMode : std::uint8_t { automatic, uring, plain };

/// Spools on disk hold these numbers.
enum class UploadProtocol : std::uint8_t {
  sideband = 0,   ///< To `sideband collect`.
  pyroscope = 1,  ///< Pyroscope's Push API.
  otlp = 2,       ///< OpenTelemetry's profiles, over HTTP.
};

enum class LogLevel : std::uint8_t { off, warn, info, debug };

/// The agent's settings. docs/configuration.md gives the limits of each.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): initializers rely on the order.
struct Config {
  /// SIDEBAND_DIR: where recordings go. Created if missing.
  std::string dir{};
  /// SIDEBAND_URL: a collector's base URL, `http` or `https`.
  std::string url{};
  /// SIDEBAND_PROTOCOL
  UploadProtocol protocol = UploadProtocol::sideband;
  /// SIDEBAND_SERVICE: the service's name. Empty means the program's.
  std::string service{};
  /// SIDEBAND_LABELS: keys and values on every batch.
  std::vector<std::pair<std::string, std::string>> labels{};
  /// SIDEBAND_HZ: samples per CPU second.
  std::uint32_t hz = 99;
  /// SIDEBAND_INTERVAL: the length of a batch.
  std::chrono::milliseconds interval{10'000};
  /// SIDEBAND_MAX_DISK: the cap on this service's recordings, in bytes.
  std::uint64_t max_disk = std::uint64_t{1} << 30U;
  /// SIDEBAND_STACK_SIZE: how many bytes of a thread's stack each sample copies.
  std::uint64_t stack_size = 32768;
  /// SIDEBAND_DEBUG_DIRS: folders of debug files, searched before the system's.
  std::vector<std::string> debug_dirs{};
  /// SIDEBAND_BPF
  BpfMode bpf = BpfMode::automatic;
  /// SIDEBAND_IO
  IoMode io = IoMode::automatic;
  /// SIDEBAND_LOG
  LogLevel log = LogLevel::warn;
  /// Takes messages in place of standard error. It runs on a thread of the agent's.
  std::function<void(LogLevel, std::string_view)> log_callback{};

  /// SIDEBAND_CACHE_DIR: where a host's agents share program info and elect its sampler. Empty
  /// means nowhere.
  std::string cache_dir = "/run/sideband";
  /// SIDEBAND_BPF_STATS: switches the kernel's run counters for BPF programs on.
  bool bpf_stats = false;
  /// SIDEBAND_EVENT
  SampleEvent event = SampleEvent::cpu_clock;
  /// SIDEBAND_SAMPLER
  SamplerMode sampler = SamplerMode::automatic;
  /// SIDEBAND_FORK
  ForkMode fork = ForkMode::follow;

  /// SIDEBAND_HEADERS: names and values to send with each upload.
  std::vector<std::pair<std::string, std::string>> headers{};
  /// SIDEBAND_HEADERS=@FILE: a file with more, one a line. It is read again for each upload.
  std::string headers_file{};
  /// SIDEBAND_TLS_CA: a file of the CAs to trust, in place of the system's.
  std::string tls_ca{};
  /// SIDEBAND_TLS_CERT: a client certificate.
  std::string tls_cert{};
  /// SIDEBAND_TLS_KEY: its key, unless that is in the same file.
  std::string tls_key{};
  /// SIDEBAND_UPLOAD_TIMEOUT: for each of connecting, sending and receiving.
  std::chrono::milliseconds upload_timeout{10'000};
  /// HTTP_PROXY
  std::string http_proxy{};
  /// HTTPS_PROXY
  std::string https_proxy{};
  /// NO_PROXY
  std::string no_proxy{};
  /// OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT: the protocol's path is not added to `url`.
  bool url_is_endpoint = false;
  /// OTEL_EXPORTER_OTLP_COMPRESSION: whether OTLP requests are compressed.
  bool gzip = true;

  /// Set by `from_env` for a wrong value. `Agent::start` returns it.
  std::string error{};
  /// Set by `from_env` for variables that it ignored. `Agent::start` logs them.
  std::vector<std::string> warnings{};

  /// SIDEBAND_SYMBOLS
  SymbolMode symbols = SymbolMode::names;
  /// SIDEBAND_VMLINUX: the running kernel's image, with symbols or DWARF.
  std::string vmlinux{};
  /// SIDEBAND_OFF_CPU: also records where threads wait.
  bool off_cpu = false;
  /// SIDEBAND_PROBES: definitions, one a line, or `@FILE`.
  std::string probes{};
  /// SIDEBAND_UPLOAD_PROBE_ARGUMENTS: whether Pyroscope and OTLP get them too.
  bool upload_probe_arguments = false;
  /// SIDEBAND_ARRANGEMENT
  Arrangement arrangement = Arrangement::automatic;
  /// SIDEBAND_KEEP_EVENTS: whether what was opened with privileges stays open after they are
  /// dropped.
  bool keep_events = false;
  /// SIDEBAND_SECCOMP_TRIAL: whether a child tries which calls a seccomp filter kills for.
  bool seccomp_trial = true;
  /// SIDEBAND_HEAP: the mean number of bytes between sampled allocations. 0 is off.
  std::uint64_t heap = 0;
  /// SIDEBAND_LOCKS: also records who waits for locks, and who holds them.
  bool locks = false;
  /// SIDEBAND_LISTEN: `HOST:PORT` or `unix:PATH`, where profiles and metrics are served.
  std::string listen{};
  /// SIDEBAND_LISTEN_TOKEN: what its clients must send, or `@FILE`.
  std::string listen_token{};
  /// SIDEBAND_LOG_FILE: takes messages in place of standard error.
  std::string log_file{};

  /// The defaults, changed by the `SIDEBAND_*` variables.
  [[nodiscard]] static Config from_env() { return from_env_impl(nullptr); }

  /// Whether there is anywhere to send profiles.
  [[nodiscard]] bool enabled() const noexcept {
    return !dir.empty() || !url.empty() || !listen.empty();
  }

 private:
  static Config from_env_impl(detail::StandardLibraryTag /*tag*/);
};

/// What `Agent::change` sets. The fields are those of `Config`, and empty ones stay as they are.
struct SettingsChange {
  std::optional<std::uint32_t> hz{};
  std::optional<bool> off_cpu{};
  std::optional<std::uint64_t> heap{};
  std::optional<bool> locks{};
  /// After this time, of at most a day, they return to their lasting values. 0 makes these last.
  std::chrono::milliseconds duration{};
};

}  // namespace sideband::inline v0_3_0
