// Load for the shop. It is not profiled itself, but its packets run the shop's BPF filter.
//
//   customers FILTERS.bpf.o PORT SECONDS

#include <array>
#include <chrono>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>

#include "loopback.hpp"

int main(int count, char** arguments) try {
  if (count != 4) throw std::invalid_argument{"usage: customers FILTERS.bpf.o PORT SECONDS"};
  const int socket = demo::open_socket();
  demo::attach_filter(socket, arguments[1], "reply_audit");
  const sockaddr_in shop = demo::loopback(static_cast<std::uint16_t>(std::stoi(arguments[2])));
  const auto send = [&](const std::string& request) {
    ::sendto(socket, request.data(), request.size(), 0, reinterpret_cast<const sockaddr*>(&shop),
             sizeof shop);
  };

  constexpr long kInFlight = 16;
  constexpr long kMaxRequests = 5'000'000;
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds{std::stoi(arguments[3])};
  std::array<char, 2048> reply{};
  long sent = 0;
  for (; sent < kMaxRequests && std::chrono::steady_clock::now() < end; ++sent) {
    send(sent % 3 == 0 ? "search lamp" : "price " + std::to_string(sent));
    if (sent >= kInFlight && ::recv(socket, reply.data(), reply.size(), 0) < 0) {
      throw std::runtime_error{"the shop does not answer"};
    }
  }
  send("quit");
  std::printf("%ld requests\n", sent);
} catch (const std::exception& failure) {
  static_cast<void>(std::fprintf(stderr, "customers: %s\n", failure.what()));
  return 1;
}
