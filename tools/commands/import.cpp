#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "commands/commands.hpp"
#include "import/dump_series.hpp"
#include "import/import.hpp"
#include "import/perf_kernel.hpp"
#include "model/kinds.hpp"
#include "reading/file_kinds.hpp"
#include "sideband/detail/output/batch_encoder.hpp"
#include "sideband/detail/sinks/file/recording_folder.hpp"
#include "symbols/batch_symbolizer.hpp"
#include "util/output_file.hpp"

namespace sideband::tool {

namespace {

/// A file, mapped into memory.
struct Input {
  std::shared_ptr<void> mapping;
  ForeignFile file;
};

/// A perf.data file is read twice, and may be larger than the memory.
Result<Descriptor> copy_pipe(const Descriptor& pipe, const std::string& folder) {
  std::string path = concat(folder, "/import-XXXXXX");
  auto copy =
      Descriptor::adopt(::mkostemp(path.data(), O_CLOEXEC), concat("cannot write to ", folder));
  if (!copy) return copy;
  ::unlink(path.c_str());
  std::string piece(std::size_t{1} << 20U, '\0');
  while (const ssize_t size = ::read(pipe.get(), piece.data(), piece.size())) {
    if (size < 0) return system_error("cannot read it", errno);
    if (::write(copy->get(), piece.data(), static_cast<std::size_t>(size)) != size)
      return system_error(concat("cannot write to ", folder), ENOSPC);
  }
  return copy;
}

Result<Input> open_input(const std::string& path, const std::string& folder) {
  auto file = Descriptor::adopt(
      path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC),
      "cannot open it");
  struct stat status {};
  if (file && ::fstat(file->get(), &status) == 0 &&
      (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
    file = copy_pipe(*file, folder);
  if (!file) return file.error();
  if (::fstat(file->get(), &status) != 0 || !S_ISREG(status.st_mode))
    return Error{"it is not a file"};
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return Error{"it is empty"};
  void* const start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file->get(), 0);
  if (start == MAP_FAILED) return system_error("cannot read it", errno);
  return Input{
      {start, [size](void* mapped) { ::munmap(mapped, size); }},
      {{static_cast<const char*>(start), size}, path, std::max(to_nanos(status.st_mtim), Nanos{})}};
}

/// The same file always gets the same one, so importing it twice counts it once.
std::string instance_of(Bytes input) {
  constexpr std::size_t kHashed = std::size_t{4} << 20U;
  return hex_bytes(content_key(concat(
      input.substr(0, kHashed), input.substr(input.size() - std::min(input.size(), kHashed)))));
}

/// Gives the batches of one file, or of a series of dumps, their identity, and encodes them.
class ImportedRecording {
 public:
  ImportedRecording(std::string instance, const ImportOptions& options)
      : options_{options}, symbolizer_{options.symbols, {}}, instance_{std::move(instance)} {}

  void add(AssembledBatch batch, Symbolizer& call_names) {
    symbolizer_.complete(batch.profile);
    Extension& extension = *batch.profile.extension;
    extension.boot_id = extension.instance = instance_;
    extension.sequence = batches_++;
    extension.process.agent_version = kVersion;
    if (!options_.service.empty()) extension.process.service = options_.service;
    service_ = extension.process.service;
    samples_[extension.kind] += extension.health.samples;
    const Result<void> checked = BatchChecker::check(batch.profile);
    const auto encoded =
        checked ? encoder_.encode_batch(std::move(batch), call_names) : checked.error();
    if (!encoded) {
      outcome_ = encoded.error();
      return;
    }
    for (const auto& part : encoded->stored.parts) {
      if (part_keys_.insert(part->key).second) bytes_ += part->frame;
    }
    bytes_ += encoded->stored.frame;
  }

  Result<void> save(const std::string& source) const {
    if (!outcome_) return outcome_;
    const std::string path = concat(options_.dir, "/", recording_prefix(service_), "import-",
                                    instance_.substr(0, 16), "-0000", kRecordingSuffix);
    if (auto written = write_output(path, [&](const Write& write) { write(bytes_); }); !written)
      return written;
    std::string kinds;
    for (const auto& [kind, count] : samples_)
      kinds += concat(kinds.empty() ? "" : ", ", counted(count, "sample", "samples"),
                      " for --type ", type_name(kind));
    print_message(concat(source, ": ", kinds, ", in ", path));
    return {};
  }

 private:
  const ImportOptions& options_;
  BatchSymbolizer symbolizer_;
  std::string instance_;
  BatchEncoder encoder_{*FrameWriter::create()};
  std::set<std::string> part_keys_;
  std::string bytes_;
  std::uint64_t batches_ = 0;
  std::string service_;
  std::map<BatchKind, std::uint64_t> samples_;
  Result<void> outcome_;
};

/// The batches of a pprof or gperftools file.
struct Dump {
  std::string path;
  std::string instance;
  std::vector<Profile> batches;
};

/// Saves a perf.data file at once. Others are added to `dumps`.
Result<void> import_file(const std::string& path, const ImportOptions& options,
                         std::vector<Dump>& dumps) {
  const auto input = open_input(path, options.dir);
  if (!input) return input.error();
  const ForeignFile& file = input->file;
  if (path.ends_with(kRecordingSuffix)) return Error{"it is a Sideband recording already"};
  const auto warn = [&](const std::string& warning) {
    print_message(concat("warning: ", path, ": ", warning));
  };
  if (foreign_kind(file.bytes) != ForeignKind::perf) {
    Dump dump{path, instance_of(file.bytes), {}};
    const auto keep = [&](AssembledBatch batch, Symbolizer& /*call_names*/) {
      dump.batches.push_back(std::move(batch.profile));
    };
    auto imported = import_pprof(file, options.symbols, {keep, warn});
    if (imported) dumps.push_back(std::move(dump));
    return imported;
  }
  ImportedRecording recording{instance_of(file.bytes), options};
  const auto add = [&](AssembledBatch batch, Symbolizer& call_names) {
    recording.add(std::move(batch), call_names);
  };
  const auto imported = import_perf(file, options.symbols, {add, warn});
  return imported ? recording.save(path) : imported;
}

/// Those of one process become one recording.
ExitStatus save_dumps(std::vector<Dump> dumps, const ImportOptions& options) {
  std::stable_sort(dumps.begin(), dumps.end(), [](const Dump& left, const Dump& right) {
    return left.batches.front().time < right.batches.front().time;
  });
  Symbolizer no_names{PerfKernel::no_symbols(), {}};
  ExitStatus status = ExitStatus::done;
  for (auto first = dumps.begin(); first != dumps.end(); ++first) {
    if (first->batches.empty()) continue;
    ImportedRecording recording{first->instance, options};
    DumpSeries series{first->batches};
    std::uint64_t later = 0;
    for (Dump& dump : std::span{first, dumps.end()}) {
      if (&dump != &*first) {
        if (dump.batches.empty() || !series.is_continued_by(dump.batches)) continue;
        series.subtract_from(dump.batches);
        ++later;
      }
      for (Profile& batch : std::exchange(dump.batches, {}))
        recording.add({std::move(batch), {}}, no_names);
    }
    const std::string source =
        later == 0 ? first->path
                   : concat(first->path, " and ", counted(later, "later dump", "later dumps"));
    if (const auto saved = recording.save(source); !saved)
      status = fail({concat(source, ": ", saved.error().message)});
  }
  return status;
}

}  // namespace

ExitStatus run_import(const ImportOptions& options) {
  if (const auto made = make_folders(options.dir, 0750); !made) return fail(made.error());
  // Each file that a process has mapped stays open.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  ExitStatus status = ExitStatus::done;
  std::vector<Dump> dumps;
  for (const std::string& path : options.files) {
    if (const auto imported = import_file(path, options, dumps); !imported)
      status = fail({concat(path, ": ", imported.error().message)});
  }
  return save_dumps(std::move(dumps), options) == ExitStatus::done ? status : ExitStatus::failed;
}

}  // namespace sideband::tool
