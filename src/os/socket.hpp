// Nameless local sockets, which only those who are handed an end can reach. Safe from any thread.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "os/descriptor.hpp"

namespace treadle::os {

struct Packet {
  /// Empty once the other end has gone.
  std::string bytes;
  std::vector<Descriptor> files;
};

[[nodiscard]] std::pair<Descriptor, Descriptor> socket_pair();

/// False if the other end has gone, or if there is no room and the packet has no files, which are worth waiting for.
bool send_packet(const Descriptor& socket, std::string_view bytes, std::initializer_list<int> files = {});
/// Nothing if none has come.
[[nodiscard]] std::optional<Packet> receive_packet(const Descriptor& socket);
void wait_for_packet(const Descriptor& socket) noexcept;
/// Both ends then see the other as gone.
void shut_down(const Descriptor& socket) noexcept;

}  // namespace treadle::os
