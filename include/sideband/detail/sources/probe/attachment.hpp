#pragma once

#include <linux/bpf.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/perf/event.hpp"
#include "sideband/detail/sources/probe/plan.hpp"

namespace sideband::detail {

/// How programs are attached to their sites.
enum class AttachMethod : std::uint8_t {
  link,    ///< One link for all of a program's sites: `uprobe_multi` or `kprobe_multi`.
  events,  ///< One perf event for each site.
};

/// Which processes that map a file get its breakpoints. The kernel offers nothing in between.
enum class Reach : std::uint8_t { own_process, host };

/// `BPF_TRACE_KPROBE_MULTI` and `BPF_TRACE_UPROBE_MULTI`, which older kernel headers lack.
inline constexpr auto kKprobeMulti = static_cast<std::uint32_t>(42);
inline constexpr auto kUprobeMulti = static_cast<std::uint32_t>(48);

/// The part of `bpf_attr` for such links. libbpf can create `uprobe_multi` links only from 1.3.
struct MultiLink {
  std::uint32_t program;
  std::uint32_t target;
  std::uint32_t type;
  std::uint32_t flags;
  std::array<std::uint64_t, 6> details;

  [[nodiscard]] Result<Descriptor> create() const {
    return Descriptor::adopt(try_call(SYS_bpf, BPF_LINK_CREATE, this, sizeof *this),
                             "BPF_LINK_CREATE");
  }
};

inline std::uint64_t address_of(const void* pointer) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

inline MultiLink uprobe_link(const Descriptor& program, const char* path,
                             std::span<const std::uint64_t> offsets,
                             std::uint32_t process) noexcept {
  return {static_cast<std::uint32_t>(program.get()),
          0,
          kUprobeMulti,
          0,
          {address_of(path), address_of(offsets.data()), 0, 0, offsets.size(), process}};
}

/// Whether `uprobe_multi` links exist and work. Before Linux 6.10 they saw only one thread of a
/// process. The same fix made negative pids invalid, which is what this tests. `program` must have
/// been loaded for such a link.
inline bool has_uprobe_links(const Descriptor& program) {
  const std::uint64_t offset = 0;
  return uprobe_link(program, "/", {&offset, 1}, 0).create().error().code == EBADF &&
         uprobe_link(program, "/", {&offset, 1}, ~0U).create().error().code == EINVAL;
}

inline std::uint64_t file_offset(const ElfImage& image, const Site& site) noexcept {
  const Segment& segment = *image.segment_at(site.address);
  return site.address - segment.address + segment.offset;
}

/// An event for a uprobe must not be inherited, and works for the whole process as long as the
/// calling thread lives.
inline Result<Descriptor> attach_by_event(const ProbePlan& plan, const Site& site,
                                          const Descriptor& program, Reach reach) {
  const std::string kind = plan.image ? "uprobe" : "kprobe";
  const auto type =
      parse_unsigned(read_line(concat("/sys/bus/event_source/devices/", kind, "/type")));
  if (!type) return Error{concat("this kernel has no ", kind, " events"), ENOTSUP};
  perf_event_attr attr{};
  attr.size = sizeof attr;
  attr.type = static_cast<std::uint32_t>(*type);
  attr.config1 = plan.image ? address_of(plan.path.c_str())
                            : address_of(site.address == 0 ? site.function.c_str() : nullptr);
  attr.config2 = plan.image ? file_offset(*plan.image, site) : site.address;
  const bool everywhere = reach == Reach::host;  // The program then runs on all CPUs.
  auto event =
      Descriptor::adopt(try_call(SYS_perf_event_open, &attr, everywhere ? -1 : 0,
                                 everywhere ? ::sched_getcpu() : -1, -1, PERF_FLAG_FD_CLOEXEC),
                        concat("a ", kind, " at ", site.function));
  if (event && ::ioctl(event->get(), PERF_EVENT_IOC_SET_BPF, program.get()) != 0)
    return system_error("PERF_EVENT_IOC_SET_BPF", errno);
  return event;
}

/// Closing the descriptors detaches the sites.
inline Result<void> attach_group(const ProbePlan& plan, const ProbePlan::Group& group,
                                 const Descriptor& program, AttachMethod method, Reach reach,
                                 std::vector<Descriptor>& held) {
  // An offset into another build would put a breakpoint inside an instruction.
  if (struct stat status{}; plan.image && (::stat(plan.path.c_str(), &status) != 0 ||
                                           FileVersion::of(status) != plan.image->version()))
    return Error{concat(plan.path, " has been replaced"), ESTALE};
  const auto hold = [&](Result<Descriptor> attached) -> Result<void> {
    if (!attached) return attached.error();
    held.push_back(std::move(*attached));
    return {};
  };
  const bool by_name = group.sites.front().address == 0;
  std::vector<std::uint64_t> places;
  for (const Site& site : group.sites) {
    if (method == AttachMethod::link) {
      const std::uint64_t in_kernel = by_name ? address_of(site.function.c_str()) : site.address;
      places.push_back(plan.image ? file_offset(*plan.image, site) : in_kernel);
    } else if (const auto done = hold(attach_by_event(plan, site, program, reach)); !done) {
      return done.error();
    }
  }
  if (method == AttachMethod::events) return {};
  if (plan.image)
    return hold(uprobe_link(program, plan.path.c_str(), places,
                            reach == Reach::host ? 0 : raw(own_process()))
                    .create());
  return hold(MultiLink{static_cast<std::uint32_t>(program.get()),
                        0,
                        kKprobeMulti,
                        0,
                        {places.size() << 32U, by_name ? address_of(places.data()) : 0,
                         by_name ? 0 : address_of(places.data())}}
                  .create());
}

}  // namespace sideband::detail
