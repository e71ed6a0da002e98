#include "model/compact.hpp"

#include <utility>
#include <vector>

#include "sideband/detail/format/profile_builder.hpp"

namespace sideband::tool {

Profile without_unused(Profile batch) {
  ProfileBuilder builder;
  const auto renew = [&](std::initializer_list<StringId*> ids) {
    for (StringId* id : ids) *id = builder.string(batch.at(*id));
  };
  std::vector<StringId> texts(batch.locations.size() + 1);
  for (const SourceText& source : batch.extension->source_texts) {
    texts[raw(source.location)] = source.text;
  }
  const auto copy_location = [&](const Location& location) {
    std::vector<Line> lines = location.lines;
    for (Line& line : lines) line.function = builder.copy(batch, batch.at(line.function));
    return builder.location(location.mapping, location.address, lines,
                            batch.at(texts[raw(location.id)]));
  };
  for (Sample& sample : batch.samples) {
    for (LocationId& id : sample.locations) id = copy_location(batch.at(id));
    for (SampleLabel& label : sample.labels) renew({&label.key, &label.text, &label.unit});
  }
  for (Mapping& mapping : batch.mappings) renew({&mapping.file, &mapping.build_id});
  for (ValueType& type : batch.sample_types) renew({&type.type, &type.unit});
  renew({&batch.period_type.type, &batch.period_type.unit});

  Profile& tables = builder.profile();
  batch.comments.clear();
  batch.strings = std::move(tables.strings);
  batch.functions = std::move(tables.functions);
  batch.locations = std::move(tables.locations);
  batch.extension->source_texts = std::move(tables.extension->source_texts);
  return batch;
}

}  // namespace sideband::tool
