// PROGRAM URL CA_FILE
//
// Posts once from each of the program's objects. Each prints a line with the size that it takes
// `HttpClient` to have, and the status or the error.

#include <cstdio>

#include "sideband/detail/http/client.hpp"

namespace {

using namespace sideband;          // NOLINT(google-build-using-namespace)
using namespace sideband::detail;  // NOLINT(google-build-using-namespace)

void post(const char* url, const char* ca_file) {
  const Route route{.server = *Url::parse(url), .tls = {ca_file, "", ""}};
  const CancellableWait wait{std::move(*Wakeup::create())};
  Log log{Config{}};
  IoBackend io{IoMode::plain, DescriptorTable::shared_with_application, log, "plain sockets"};
  HttpClient client{route, io, wait};
  const auto reply = client.post({}, "hello");
  std::printf("%zu %s\n", sizeof client,
              (reply ? std::to_string(reply->status) : reply.error().message).c_str());
}

}  // namespace

[[gnu::weak]] void post_from_object_with_openssl(const char* url, const char* ca_file);

#ifdef SIDEBAND_WITH_OPENSSL

void post_from_object_with_openssl(const char* url, const char* ca_file) { post(url, ca_file); }

#else

int main(int count, char** arguments) {
  if (count != 3) return 2;
  post(arguments[1], arguments[2]);
  if (&post_from_object_with_openssl != nullptr)
    post_from_object_with_openssl(arguments[1], arguments[2]);
  return 0;
}

#endif
