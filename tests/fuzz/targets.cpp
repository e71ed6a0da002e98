// libFuzzer targets for the parsers that we wrote, and for the unwinder. They are one program,
// since compiling takes longer than a brief run; FUZZ_TARGET chooses among them.

#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "import/import.hpp"
#include "reading/batch_outline.hpp"
#include "reading/recording_reader.hpp"
#include "sideband/detail/config/environment.hpp"
#include "sideband/detail/config/settings_text.hpp"
#include "sideband/detail/elf/demangle.hpp"
#include "sideband/detail/format/stored_batches.hpp"
#include "sideband/detail/http/message.hpp"
#include "sideband/detail/perf/ring.hpp"
#include "sideband/detail/sinks/serve/access.hpp"
#include "sideband/detail/sinks/upload/progress.hpp"
#include "sideband/detail/sinks/upload/upload_result.hpp"
#include "sideband/detail/sources/bpf/shared_cache.hpp"
#include "sideband/detail/sources/probe/function_pattern.hpp"
#include "sideband/detail/sources/probe/parser.hpp"
#include "sideband/detail/unwind/unwinder.hpp"
#include "tree_memory.hpp"

namespace sideband::detail {
namespace {

void must(bool holds) {
  if (!holds) std::abort();
}

std::string chosen_target() {
  const char* const name = std::getenv("FUZZ_TARGET");
  return name != nullptr ? name : "recording";
}

/// As a file, and as the content of a frame, since a checksum would stop every mutation.
void fuzz_recording(Bytes bytes) {
  static const int kFile = ::memfd_create("recording", 0);
  must(::ftruncate(kFile, 0) == 0 && ::pwrite(kFile, bytes.data(), bytes.size(), 0) >= 0);
  const std::string path = concat("/proc/self/fd/", std::to_string(kFile));
  for (auto reader = RecordingReader::open(path); reader->next();) {
  }
  for (auto stored = StoredBatches::open(path); stored->advance();)
    must(!stored->take().frame.empty());
  must(read_journal(path).has_value() || read_journal(path).error().code == ENOTSUP);

  const auto batch = decode_batch(bytes);
  must(batch.has_value() == tool::decode_batch_outline(bytes).has_value());
  if (!batch) return;
  const std::string again = encode(*batch);
  const auto second = decode<Profile>(again);
  must(second && encode(*second) == again);
  BatchJoiner joiner;
  must(joiner.add(*batch) && joiner.add(*second));
  static_cast<void>(BatchChecker::check(joiner.batch()));
  const ProfileKind* const kind = find_kind(batch->extension->kind);
  if (kind == nullptr) return;
  const BatchConverter converter{*batch, *kind, /*send_probe_arguments=*/false};
  for (const Protocol* protocol : kProtocols) {
    if (!protocol->encoding) continue;
    for (const SampleRange& range : {converter.all(false), converter.all(true)}) {
      std::string encoded =
          protocol->encoding->encode(converter, range, converter.profile(range, 1));
      must(!protocol->encoding->make_body(converter, range, std::move(encoded), false).empty());
    }
  }
}

void fuzz_perf_records(Bytes bytes) {
  std::string data(1024, '\0');
  perf_event_mmap_page control{};
  control.data_head = control.data_tail = 1000;  // The first record wraps.
  for (const char byte : bytes.substr(0, data.size()))
    data[control.data_head++ % data.size()] = byte;
  std::string scratch;
  for (RingReader reader{control, data}; reader.next_time(); reader.pop()) {
    const auto record = parse_record(reader.front(scratch));
    must(record.has_value());
    const auto sample = parse_sample(record->body, arch::kRegisterCount, record->flags % 2 != 0);
    must(!sample || sample->stack.size() + sample->kernel_chain.size() <= record->body.size());
    if (sample && !sample->registers.empty())
      static_cast<void>(Registers::from_sample(sample->registers));
    const auto area = parse_mmap(record->body);
    must(!area || area->start < area->end);
    parse_comm(record->body);
    parse_ksymbol(record->body);
  }
}

/// The cache is in the working folder.
void fuzz_cache_entry(Bytes bytes) {
  static const SharedCache kCache{absolute_path("cache")};
  static FrameWriter frames = std::move(*FrameWriter::create());
  auto entry = decode<CacheEntry>(bytes);
  if (!entry) return;
  Program program;
  program.info = entry->info;
  program.info.id = ProgramId{1};
  program.lines = entry->lines;
  program.btf = entry->btf.bytes;
  kCache.folder().create();
  must(kCache.publish(program, entry->loader, frames).has_value());
  const auto shared = kCache.read(ProgramId{1});
  if (!shared) return;
  for (const BpfFunction& function : shared->program->info.functions) {
    const auto line = shared->program->source_at(function.code_offset);
    must(!line || valid_utf8(line->text).size() >= line->text.size());
  }
}

void fuzz_http_reply(Bytes bytes) {
  static const Result<Destination> kDestination = Destination::from(
      {.url = "http://user:word@host?key=value", .protocol = UploadProtocol::otlp});
  must(kDestination.has_value());
  ReplyParser whole;
  ReplyParser pieces;
  const bool valid = whole.feed(bytes).has_value();
  bool valid_in_pieces = true;
  for (std::size_t at = 0; valid_in_pieces && at < bytes.size(); at += 3)
    valid_in_pieces = pieces.feed(bytes.substr(at, 3)).has_value();
  must(valid == valid_in_pieces && whole.done() == pieces.done());
  const Reply reply = std::move(whole).take();
  must(reply.body == std::move(pieces).take().body);
  must(classify(*kDestination, reply).retry_after.value_or(Nanos{}) <= std::chrono::hours{1});
}

void fuzz_http_request(Bytes bytes) {
  const auto request = HttpRequest::parse(bytes);
  if (!request) return;
  must(!request->method.empty() && request->path.find_first_of("\r\n ?") == std::string::npos);
  for (const auto& [name, value] : request->headers)
    must(name == lowercase(name) && (name + value).find_first_of("\r\n") == std::string::npos);
  must(request->parameters().size() <= request->query.size());
  const bool reads = is_one_of(request->method, "GET HEAD");
  must(refuse_access(*request, {}, {}).has_value() || reads);
  must(refuse_access(*request, {}, "token").has_value() ||
       request->headers.contains("authorization"));
  const auto length = request->content_length();
  must(!length || request->has_body() == (*length != 0));
}

/// Lines of `NAME=value`.
void fuzz_settings(Bytes bytes) {
  static_cast<void>(UploadProgress::parse(bytes));
  if (const auto values = parse_settings_text(bytes)) {
    for (const auto& [name, value] : *values)
      must(name == "SIDEBAND_PROBES" || value.find_first_of("\r\n") == std::string::npos);
    static_cast<void>(read_settings_text(bytes, nullptr));
  }
  std::vector<std::string> lines;
  while (!bytes.empty()) lines.emplace_back(take_until(bytes, '\n'));
  std::vector<const char*> entries(lines.size() + 1);
  for (std::size_t index = 0; index < lines.size(); ++index) entries[index] = lines[index].c_str();
  Config config = read_environment(entries.data(), /*trusted=*/true);
  config.headers_file = config.tls_ca = config.tls_cert = config.tls_key = "";  // It reads no file.
  if (!validate(config) || config.url.empty()) return;
  const auto destination = Destination::from(config);
  if (!destination) return;
  const Url& server = destination->route().server;
  must(check_headers(config.headers) &&
       (server.path + server.query + server.host).find_first_of("\r\n ") == std::string::npos);
}

void fuzz_probe_definitions(Bytes bytes) {
  ProbeDefinitions read;
  parse_definitions(bytes, "/", read);
  for (const SyntaxError& error : read.errors)
    must(error.column >= 1 && error.column <= error.text.size() + 1 && !error.describe().empty());
  for (const ProbeDefinition& definition : read.valid) {
    must(definition.name.empty() ? !definition.object.empty()
                                 : definition.function.empty() != definition.file.empty());
    must(definition.arguments.size() <= kMaxProbeArguments);
    must(!FunctionPattern{definition.function}.not_found("it", {"a::b"}).message.empty());
  }
}

/// Random words would hardly ever be addresses, so those that end in 1 become places in this
/// process's code, and those that end in 2 places in the stack.
void fuzz_unwinder(Bytes bytes) {
  constexpr std::uint64_t kStackStart = 0x10000;
  static const std::vector<MemoryArea> kCode = [] {
    std::vector<MemoryArea> areas = own_memory_areas();
    std::erase_if(areas, [](const MemoryArea& area) { return !area.executable; });
    return areas;
  }();
  static AddressSpace space{std::make_shared<ModuleRegistry>(100), ProcessView::own(),
                            own_memory_areas(), now()};
  static Unwinder unwinder;
  std::string words;
  for (ByteReader reader{bytes}; reader.rest().size() >= 8;) {
    auto word = reader.read<std::uint64_t>();
    const MemoryArea& area = kCode[(word >> 2U & 63U) % kCode.size()];
    if (word % 4 == 1) {
      word = area.start + (word >> 8U) % (area.end - area.start);
    } else if (word % 4 == 2) {
      word = kStackStart + (word >> 8U) % bytes.size();
    }
    words += bytes_of(word);
  }
  if (words.size() < 8 * arch::kRegisterCount) return;
  ThreadState state{Registers::from_sample(words), Bytes{words}.substr(8 * arch::kRegisterCount),
                    true, now()};
  state.registers.set(arch::kStackPointer, kStackStart);
  std::vector<CodeAddress> frames;
  unwinder.unwind(state, space, frames);
  must(frames.size() <= Unwinder::kMaxFrames);
}

void fuzz_names(Bytes bytes) {
  // libstdc++'s demangler is not ours.
  if (bytes.starts_with("_Z")) return must(demangle_legacy_rust(bytes).size() <= 2 * bytes.size());
  const std::string name = demangle(std::string{bytes});
  must(name.size() <= 4096 && source_name(name).size() <= name.size());
  static_cast<void>(brief_name(name));
}

void fuzz_code(Bytes bytes) {
  const x86_64::Scan scan =
      x86_64::Scanner::scan(0, bytes.size() % 2 == 0, [&](std::uint64_t address, std::size_t size) {
        return std::string{address < bytes.size() ? bytes.substr(address, size) : ""};
      });
  must(!scan.frame || scan.frame->cfa_offset >= 8);
}

/// Each file is read in two parts, as it is when its writer is in the middle of a record.
template <class File>
void fuzz_jit_file(Bytes bytes) {
  const int fd = ::memfd_create("code", 0);
  File file{std::move(*Descriptor::adopt(fd, "memfd"))};
  for (const Bytes part : {bytes.substr(0, bytes.size() / 2), bytes.substr(bytes.size() / 2)}) {
    must(::write(fd, part.data(), part.size()) >= 0);
    file.read_on([&](const CodeEntry& entry) {
      must(entry.contains(entry.start) && file.name(entry).size() <= CodeFile::kMaxNameLength);
    });
  }
}

void fuzz_jit_files(Bytes bytes) {
  fuzz_jit_file<PerfMap>(bytes);
  fuzz_jit_file<JitDump>(bytes);
}

/// The bytes become the only section of a program.
void fuzz_go_table(Bytes bytes) {
  constexpr Bytes kNames{"\0.gopclntab\0\0\0\0\0", 16};
  constexpr std::uint64_t kSections = sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr);
  constexpr std::uint64_t kNamesAt = kSections + 3 * sizeof(Elf64_Shdr);
  constexpr std::uint64_t kAt = kNamesAt + kNames.size();
  const Elf64_Ehdr header{{0x7F, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                          ET_EXEC,
                          EM_X86_64,
                          EV_CURRENT,
                          0,
                          sizeof header,
                          kSections,
                          0,
                          sizeof header,
                          sizeof(Elf64_Phdr),
                          1,
                          sizeof(Elf64_Shdr),
                          3,
                          1};
  const Elf64_Phdr segment{PT_LOAD, PF_R | PF_X, 0, 0, 0, kAt + bytes.size(), kAt + bytes.size(),
                           1};
  const std::array<Elf64_Shdr, 3> sections{
      {{},
       {0, SHT_STRTAB, 0, 0, kNamesAt, kNames.size(), 0, 0, 1, 0},
       {1, SHT_PROGBITS, SHF_ALLOC, kAt, kAt, bytes.size(), 0, 0, 1, 0}}};
  const auto image = ElfImage::from_bytes(
      concat(bytes_of(header), bytes_of(segment), bytes_of(sections), kNames, bytes));
  auto table = image ? GoTable::open(*image) : std::nullopt;
  for (std::uint64_t address = 0; table && address < 1024; address += 61) {
    const auto function = table->function_at(address);
    if (!function) continue;
    must(table->name(*function).size() <= 16384 &&
         table->frame_size(*function, address).value_or(0) >= 0);
  }
}

/// Whatever is made of another profiler's file is a valid batch.
void fuzz_import(decltype(&tool::import_perf) reader, Bytes bytes) {
  const tool::ImportSink sink{[](const AssembledBatch& batch, Symbolizer& /*names*/) {
                                must(decode<Profile>(encode(batch.profile)).has_value());
                              },
                              [](const std::string& warning) { must(!warning.empty()); }};
  static_cast<void>(reader({bytes, "file"}, {}, sink));
}

void fuzz_perf_data(Bytes bytes) { fuzz_import(&tool::import_perf, bytes); }
void fuzz_pprof(Bytes bytes) { fuzz_import(&tool::import_pprof, bytes); }

void fuzz_tree_memory(Bytes bytes) {
  const Health health = read_scribbled_tree(bytes);
  must(!bytes.empty() || health.samples == 1);
  for (const Nanos time : {health.sampled_cpu, health.process_user_cpu, health.process_system_cpu})
    must(time >= Nanos{} && time.count() < std::int64_t{1} << 58U);
}

}  // namespace
}  // namespace sideband::detail

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  namespace detail = sideband::detail;
  static const auto kTarget = std::map<std::string, void (*)(detail::Bytes)>{
      {"recording", &detail::fuzz_recording},
      {"perf_records", &detail::fuzz_perf_records},
      {"perf_data", &detail::fuzz_perf_data},
      {"pprof", &detail::fuzz_pprof},
      {"cache_entry", &detail::fuzz_cache_entry},
      {"http_reply", &detail::fuzz_http_reply},
      {"settings", &detail::fuzz_settings},
      {"unwinder", &detail::fuzz_unwinder},
      {"probes", &detail::fuzz_probe_definitions},
      {"http_request", &detail::fuzz_http_request},
      {"tree_memory", &detail::fuzz_tree_memory},
      {"names", &detail::fuzz_names},
      {"code", &detail::fuzz_code},
      {"jit_files", &detail::fuzz_jit_files},
      {"go_table",
       &detail::fuzz_go_table}}.at(detail::chosen_target());
  kTarget({data, size});
  return 0;
}
