// A small catalogue service on loopback. It labels its requests; profiler.cpp has the agent.
//
//   shop FILTERS.bpf.o     prints its port, then answers "search WORD", "price ITEM" and "quit"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <random>
#include <sideband/labels.hpp>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "loopback.hpp"

namespace shop {

struct Item {
  std::string title;
  double price;
};

std::vector<Item> load_catalogue() {
  const std::vector<std::string> words{"red",  "oak", "lamp",  "desk",
                                       "wool", "mug", "steel", "chair"};
  std::minstd_rand random{std::random_device{}()};
  std::vector<Item> items(2000);
  for (Item& item : items) {
    for (int word = 0; word < 4; ++word) item.title += words[random() % words.size()] + ' ';
    item.price = static_cast<double>(random() % 20000) / 100;
  }
  return items;
}

[[gnu::noinline]] std::vector<const Item*> find_matches(const std::vector<Item>& catalogue,
                                                        std::string_view word) {
  std::vector<const Item*> matches;
  for (const Item& item : catalogue) {
    if (item.title.find(word) != std::string::npos) matches.push_back(&item);
  }
  return matches;
}

[[gnu::noinline]] std::string render_cheapest(std::vector<const Item*> matches) {
  std::sort(matches.begin(), matches.end(),
            [](const Item* left, const Item* right) { return left->price < right->price; });
  matches.resize(std::min<std::size_t>(matches.size(), 20));
  std::string page;
  for (const Item* item : matches) page += item->title + std::to_string(item->price) + '\n';
  return page;
}

[[gnu::noinline]] std::string quote_instalments(const Item& item) {
  double total = 0;
  for (int month = 1; month <= 1200; ++month) total += item.price / std::pow(1.004, month);
  return std::to_string(total);
}

// Two faults for the profiler to find: the history only grows, and is locked while it is saved.
std::mutex history_lock;

std::vector<std::string>& history() {
  static std::vector<std::string> requests;
  return requests;
}

[[gnu::noinline]] void remember(const std::string& request) {
  const std::lock_guard lock{history_lock};
  history().emplace_back(request).reserve(256);
}

[[gnu::noinline]] void save_history() {
  const std::lock_guard lock{history_lock};
  std::this_thread::sleep_for(std::chrono::milliseconds{5});
}

[[gnu::noinline]] std::string answer(const std::vector<Item>& catalogue,
                                     const std::string& request) {
  if (request.starts_with("search ")) {
    return render_cheapest(find_matches(catalogue, std::string_view{request}.substr(7)));
  }
  if (!request.starts_with("price ")) return "unknown request";
  return quote_instalments(catalogue[std::strtoul(&request[6], nullptr, 10) % catalogue.size()]);
}

[[gnu::noinline]] void serve(int socket) {
  const std::vector<Item> catalogue = load_catalogue();
  for (;;) {
    std::string request(256, '\0');
    sockaddr client{};
    socklen_t client_size = sizeof client;
    const ssize_t size =
        ::recvfrom(socket, request.data(), request.size(), 0, &client, &client_size);
    if (size < 0) return;
    request.resize(static_cast<std::size_t>(size));
    if (request == "quit") return;
    const sideband::Label route{"route", request.starts_with("search ") ? "search" : "price"};
    remember(request);
    const std::string reply = answer(catalogue, request);
    ::sendto(socket, reply.data(), reply.size(), 0, &client, client_size);
  }
}

}  // namespace shop

int main(int count, char** arguments) try {
  const int socket = demo::open_socket();
  const bool filtered = count > 1 && demo::attach_filter(socket, arguments[1], "request_firewall");
  sockaddr_in address{};
  socklen_t size = sizeof address;
  ::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  std::printf("%d %s\n", ntohs(address.sin_port), filtered ? "filtered" : "unfiltered");
  static_cast<void>(std::fflush(stdout));
  const std::jthread saver{[](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds{200}))
      shop::save_history();
  }};
  shop::serve(socket);
} catch (const std::exception& failure) {
  static_cast<void>(std::fprintf(stderr, "shop: %s\n", failure.what()));
  return 1;
}
