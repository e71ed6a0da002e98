#include "collector/upload_body.hpp"

#include <algorithm>
#include <utility>

#include "reading/batch_outline.hpp"
#include "sideband/detail/format/batch_frame.hpp"

namespace sideband::tool {
namespace {

/// Removes a side record from the start of `body`. `room` is how many more bytes the side records
/// may decompress to.
Result<void> take_part(Bytes& body, std::size_t& room, UploadBody& upload) {
  ByteReader reader{body};
  const bool is_side_record = reader.take(kSideRecordMagic.size()) == kSideRecordMagic;
  Bytes inner = reader.take(reader.read<std::uint32_t>());
  if (!is_side_record || !reader.ok())
    return Error{"only whole side records may follow the batch", EBADMSG};
  const Bytes frame = body.substr(0, body.size() - reader.rest().size());
  body = reader.rest();

  const auto content = take_frame(inner);
  if (!content) return content.error();
  if (content->size() > room) return Error{"its parts expand past the limit of 64 MiB", E2BIG};
  room -= content->size();
  const auto record = decode<SideRecord>(*content);
  if (!record || !record->part || !inner.empty())
    return Error{"a side record holds no part", EBADMSG};
  const std::string& key = record->part->key.bytes;
  const auto& wanted = upload.wanted_parts;
  if (!std::binary_search(wanted.begin(), wanted.end(), key) ||
      key != content_key(record->part->content.bytes)) {
    return Error{"a part is none that the batch refers to", EBADMSG};
  }
  upload.parts[key] = frame;
  return {};
}

}  // namespace

Result<UploadBody> UploadBody::parse(Bytes body) {
  UploadBody upload;
  {
    const Bytes whole = body;
    const auto content = take_frame(body);
    const auto batch = content ? decode_batch_outline(*content) : content.error();
    if (!batch) return batch.error();
    const Extension& extension = *batch->extension;
    if (extension.instance.empty()) return Error{"it names no agent instance", EBADMSG};
    upload = {extension.process.service,
              extension.host.hostname,
              extension.instance,
              extension.process.pid,
              extension.sequence,
              WallTime{batch->time},
              whole.substr(0, whole.size() - body.size()),
              part_keys(extension),
              {}};
  }
  std::vector<std::string>& wanted = upload.wanted_parts;
  std::erase_if(wanted, [size = content_key({}).size()](const std::string& key) {
    return key.size() != size;
  });
  std::sort(wanted.begin(), wanted.end());
  wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());

  for (std::size_t room = kMaxContentSize; !body.empty();) {
    if (const auto taken = take_part(body, room, upload); !taken) return taken.error();
  }
  return upload;
}

}  // namespace sideband::tool
