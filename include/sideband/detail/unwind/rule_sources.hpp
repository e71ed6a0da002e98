#pragma once

#include <array>

#include "sideband/detail/unwind/sources/clone.hpp"
#include "sideband/detail/unwind/sources/debug_frame.hpp"
#include "sideband/detail/unwind/sources/eh_frame_rules.hpp"
#include "sideband/detail/unwind/sources/fiber_base.hpp"
#include "sideband/detail/unwind/sources/go_frames.hpp"
#include "sideband/detail/unwind/sources/loader_entry.hpp"
#include "sideband/detail/unwind/sources/plt.hpp"
#include "sideband/detail/unwind/sources/scanned_code.hpp"
#include "sideband/detail/unwind/sources/signal_trampoline.hpp"
#include "sideband/detail/unwind/sources/vdso.hpp"

namespace sideband::detail {

/// The sources of a module's unwind rules. The first one that has a rule for an address decides.
inline constexpr std::array kRuleSources{
    // These override the tables.
    &open_rule_source<SignalTrampolineRules>,
    &open_rule_source<GoRules>,
    &open_rule_source<FiberBaseRules>,
    &open_rule_source<CloneInTablesRules>,
    // The tables.
    &open_rule_source<EhFrameRules>,
    // These fill the gaps that toolchains leave in the tables.
    &open_rule_source<VdsoRules>,
    &open_rule_source<PltRules>,
    &open_rule_source<ClonePastTablesRules>,
    &open_rule_source<LoaderEntryRules>,
    // These are slow to open, or less sure.
    &open_rule_source<DebugFrameRules>,
    &open_rule_source<ScannedCodeRules>,
};

}  // namespace sideband::detail
