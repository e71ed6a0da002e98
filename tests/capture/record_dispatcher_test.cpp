#include "sideband/detail/capture/record_dispatcher.hpp"

#include <random>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

/// A source with rings in plain memory, which writes down what it is told.
class ScriptedSource final : public Source {
 public:
  static constexpr std::size_t kRings = 3;
  static constexpr TaskId kForeignThread{99};

  ScriptedSource(std::string name, std::vector<std::string>& log)
      : name_{std::move(name)}, log_{&log}, rings_{make_rings()} {}

  void write(std::size_t ring, std::uint32_t type, std::int64_t time, const std::string& body = "",
             TaskId thread = TaskId{2}) {
    const perf_event_header header{type, 0,
                                   static_cast<std::uint16_t>(kMinRecordSize + body.size())};
    const RecordOrigin origin{TaskId{1}, thread, time, EventId{3}};
    const std::string record = type == PERF_RECORD_SAMPLE
                                   ? concat(bytes_of(header), bytes_of(origin), body)
                                   : concat(bytes_of(header), body, bytes_of(origin));
    char* const memory = rings_.members()[ring].memory.data();
    auto& head = reinterpret_cast<perf_event_mmap_page*>(memory)->data_head;
    for (const char byte : record) memory[page_size() + head++ % kBytes] = byte;
  }

  void add_rings(std::vector<RingSet*>& rings) override { rings.push_back(&rings_); }
  [[nodiscard]] Nanos max_sleep() const override { return sleep; }
  [[nodiscard]] Instant settled_until(Instant until) const override {
    return std::min(until, settled);
  }
  bool accepts(const RingRecord& next) override {
    return next.record.origin.thread != kForeignThread;
  }
  void on_record(const RingRecord& next) override {
    log_->push_back(
        concat(name_, std::to_string(next.ring), " at ", std::to_string(next.record.origin.nanos)));
    if (inspect) inspect(next.record);
  }
  void on_task_event(const TaskEvent& event) override {
    constexpr std::array kTypes{" started ", " forked ", " exited ", " renamed "};
    log_->push_back(concat(name_, kTypes.at(raw(event.type)), std::to_string(raw(event.thread))));
  }

  Nanos sleep = Nanos::max();
  Instant settled = Instant::max();
  std::function<void(const Record&)> inspect;

 private:
  static constexpr std::size_t kBytes = 16384;

  static std::vector<RingSet::Member> make_rings() {
    std::vector<RingSet::Member> members;
    for (std::uint32_t cpu = 0; cpu < kRings; ++cpu) {
      MappedMemory memory = *MappedMemory::anonymous(page_size() + kBytes);
      const RingReader reader{*reinterpret_cast<perf_event_mmap_page*>(memory.data()),
                              {memory.data() + page_size(), kBytes}};
      members.push_back({Cpu{cpu}, {}, std::move(memory), reader});
    }
    return members;
  }

  std::string name_;
  std::vector<std::string>* log_;
  RingSet rings_;
};

class Dispatching : public Test {
 protected:
  ScriptedSource& add(const std::string& name) {
    auto source = std::make_unique<ScriptedSource>(name, log_);
    ScriptedSource& added = *source;
    sources_.push_back(std::move(source));
    return added;
  }

  bool read_until(std::int64_t time) {
    return RecordDispatcher{target_, sources_}.read_until(Instant{Nanos{time}});
  }

  static std::string task(std::uint32_t process, std::uint32_t thread) {
    return std::string{bytes_of(TaskRecord{TaskId{process}, TaskId{1}, TaskId{thread}, TaskId{2}})};
  }

  /// The name has seven letters.
  static std::string comm(std::uint32_t thread, const std::string& name) {
    return concat(bytes_of(TaskId{1}), bytes_of(thread), name, bytes_of('\0'));
  }

  std::vector<std::string> log_;
  Target target_{{.root = TaskId{1}}};
  Sources sources_;
  ScriptedSource& first_ = add("a");
  ScriptedSource& second_ = add("b");
};

TEST_F(Dispatching, EachRecordReachesItsOwnerOnceAndInTimeOrder) {
  std::mt19937 random{7};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  std::vector<std::string> expected;
  std::int64_t read = 0;
  for (std::int64_t time = 1; time <= 5000; ++time) {
    const bool to_first = random() % 2 == 0;
    const std::size_t ring = random() % ScriptedSource::kRings;
    (to_first ? first_ : second_)
        .write(ring, random() % 2 == 0 ? PERF_RECORD_SAMPLE : PERF_RECORD_SWITCH, time,
               std::string(random() % 8 * 8, 'x'));
    expected.push_back(
        concat(to_first ? "a" : "b", std::to_string(ring), " at ", std::to_string(time)));
    if (random() % 20 != 0) continue;
    // Later records stay in their rings.
    read = std::max(read, time - static_cast<std::int64_t>(random() % 10));
    read_until(read);
    ASSERT_EQ(std::ssize(log_), read);
  }
  read_until(5000);
  EXPECT_EQ(log_, expected);
}

TEST_F(Dispatching, EarlierSourceGoesFirstAtEqualTimes) {
  second_.write(0, PERF_RECORD_SAMPLE, 5);
  first_.write(2, PERF_RECORD_SAMPLE, 5);
  read_until(5);
  EXPECT_THAT(log_, ElementsAre("a2 at 5", "b0 at 5"));
}

TEST_F(Dispatching, TaskRecordsReachEverySource) {
  first_.write(0, PERF_RECORD_FORK, 1, task(1, 7));
  first_.write(1, PERF_RECORD_FORK, 2, task(8, 8));
  first_.write(2, PERF_RECORD_COMM, 3, comm(7, "worker1"));
  first_.write(0, PERF_RECORD_EXIT, 4, task(1, 7));
  read_until(4);
  EXPECT_THAT(log_, ElementsAre("a started 7", "b started 7", "a forked 8", "b forked 8",
                                "a renamed 7", "b renamed 7", "a exited 7", "b exited 7"));
}

TEST_F(Dispatching, SampleSeesTheThreadsNameAsOfItsOwnTime) {
  std::vector<std::string> names;
  second_.inspect = [&](const Record& record) {
    names.push_back(target_.names.name(record.origin.thread));
  };
  second_.write(0, PERF_RECORD_SAMPLE, 2);
  second_.write(0, PERF_RECORD_SAMPLE, 4);
  first_.write(1, PERF_RECORD_COMM, 1, comm(2, "earlier"));
  first_.write(2, PERF_RECORD_COMM, 3, comm(2, "renamed"));
  read_until(4);
  EXPECT_THAT(names, ElementsAre("earlier", "renamed"));
}

TEST_F(Dispatching, MappingIsKnownToTheSamplesAfterIt) {
  const auto address = reinterpret_cast<std::uint64_t>(&::getpid);
  const std::vector<MemoryArea> areas = own_memory_areas();
  const auto area = std::find_if(areas.begin(), areas.end(), [&](const MemoryArea& at) {
    return at.start <= address && address < at.end;
  });
  ASSERT_NE(area, areas.end());
  const std::array<std::uint64_t, 8> fields{
      0, area->start, area->end - area->start, area->offset, 0, area->inode, 0, PROT_EXEC};
  std::string path = area->path;
  path.resize((path.size() / 8 + 1) * 8);

  const std::int64_t start = now().time_since_epoch().count();
  target_.processes.load({}, Instant{Nanos{start}}, std::make_shared<ModuleRegistry>(16));
  std::vector<std::string> files;
  second_.inspect = [&](const Record& record) {
    const Module* const module =
        target_.processes.root().space->find(address, record.origin.time()).module;
    files.push_back(module != nullptr ? module->path : "none");
  };
  second_.write(0, PERF_RECORD_SAMPLE, start + 1);
  second_.write(0, PERF_RECORD_SAMPLE, start + 3);
  first_.write(1, PERF_RECORD_MMAP2, start + 2, concat(bytes_of(fields), path));
  read_until(start + 3);
  EXPECT_THAT(files, ElementsAre("none", area->path));
}

TEST_F(Dispatching, RecordThatItsOwnerRefusesReachesNobody) {
  first_.write(0, PERF_RECORD_SAMPLE, 1, "", ScriptedSource::kForeignThread);
  first_.write(0, PERF_RECORD_FORK, 2, task(1, 7), ScriptedSource::kForeignThread);
  first_.write(0, PERF_RECORD_SAMPLE, 3);
  read_until(3);
  EXPECT_THAT(log_, ElementsAre("a0 at 3"));
}

TEST_F(Dispatching, SlowestSourceDecidesWhatIsSettledAndQuickestWhenToWake) {
  EXPECT_TRUE(read_until(10));
  first_.settled = Instant{Nanos{15}};
  second_.settled = Instant{Nanos{12}};
  EXPECT_FALSE(read_until(20));
  EXPECT_EQ(target_.settled, Instant{Nanos{12}});

  first_.sleep = Nanos{700};
  second_.sleep = Nanos{900};
  EXPECT_EQ((RecordDispatcher{target_, sources_}.max_sleep()), Nanos{700});
}

}  // namespace
}  // namespace sideband::test
