#include <pcap.h>
#include <sideband/labels.hpp>

#include <array>

bool filters_a_packet() {
  const sideband::Label library{"library", "pcap"};
  pcap_t* const capture = ::pcap_open_dead(DLT_EN10MB, 64);
  bpf_program filter{};
  const std::array<u_char, 64> packet{};
  const pcap_pkthdr header{{}, packet.size(), packet.size()};
  const bool kept = ::pcap_compile(capture, &filter, "not udp", 1, 0) == 0 &&
                    ::pcap_offline_filter(&filter, &header, packet.data()) != 0;
  ::pcap_freecode(&filter);
  ::pcap_close(capture);
  return kept;
}
