#include "os/socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace treadle::os {
namespace {

constexpr std::size_t most_files = 2;
constexpr std::size_t most_bytes = 2048;

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(most_files * sizeof(int))> bytes{};
};

}  // namespace

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array ends{-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  return {Descriptor(ends[0], "making a socket"), Descriptor(ends[1], "making a socket")};
}

bool send_packet(const Descriptor& socket, std::string_view bytes, std::initializer_list<int> files) {
  iovec data{const_cast<char*>(bytes.data()), std::min(bytes.size(), most_bytes)};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  Control control;
  if (const std::size_t size = files.size() * sizeof(int); size > 0) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), files.begin(), size);
  }
  while (sendmsg(socket.number(), &message, MSG_NOSIGNAL | (files.size() > 0 ? 0 : MSG_DONTWAIT)) < 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

std::optional<Packet> receive_packet(const Descriptor& socket) {
  std::array<char, most_bytes> bytes;
  iovec data{bytes.data(), bytes.size()};
  Control control;
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  ssize_t size = 0;
  while ((size = recvmsg(socket.number(), &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT)) < 0) {
    if (errno == EAGAIN) return std::nullopt;
    // A reset comes ahead of what the other end had sent before it went.
    if (errno != EINTR && errno != ECONNRESET) return Packet{};
  }
  Packet packet{{bytes.data(), static_cast<std::size_t>(size)}};
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return packet;
  for (std::size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header) + at, sizeof number);
    packet.files.emplace_back(number, "receiving a file");
  }
  return packet;
}

void wait_for_packet(const Descriptor& socket) noexcept {
  pollfd watched{socket.number(), POLLIN};
  poll(&watched, 1, -1);
}

void shut_down(const Descriptor& socket) noexcept { shutdown(socket.number(), SHUT_RDWR); }

}  // namespace treadle::os
