#pragma once

#include <string>

#include "support/testing.hpp"

namespace sideband::test {

/// A scratch folder with the installed package in `the prefix`, and a user's sources in `project`.
class InstalledPackage : public Test {
 protected:
  void SetUp() override {
    fs::copy(source_path("tests/packaging/consumer"), scratch_ / "project",
             fs::copy_options::recursive);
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

  Scratch scratch_;
};

}  // namespace sideband::test
