#include "net/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "base/error.h"

namespace foveal {
namespace {

using AddressBytes = std::span<const uint8_t>;

struct AddressBlock {
  const char* start;
  int bits;
  AddressClass kind;
  int ipv4_offset = 0;  // If above 0, the byte at which an embedded IPv4 address starts.
};

// From IANA's registries of special-purpose addresses. The first match counts.
constexpr AddressBlock kIpv4Blocks[] = {
    {"169.254.0.0", 16, AddressClass::kLinkLocal},
    {"100.100.100.200", 32, AddressClass::kLinkLocal},  // Alibaba Cloud's metadata
    {"168.63.129.16", 32, AddressClass::kLinkLocal},    // Azure's host
    {"192.0.0.192", 32, AddressClass::kLinkLocal},      // Oracle Cloud's metadata
    {"0.0.0.0", 8, AddressClass::kPrivate},             // Linux takes it for loopback.
    {"10.0.0.0", 8, AddressClass::kPrivate},
    {"100.64.0.0", 10, AddressClass::kPrivate},
    {"127.0.0.0", 8, AddressClass::kPrivate},
    {"172.16.0.0", 12, AddressClass::kPrivate},
    {"192.0.0.0", 24, AddressClass::kPrivate},
    {"192.0.2.0", 24, AddressClass::kPrivate},
    {"192.88.99.0", 24, AddressClass::kPrivate},
    {"192.168.0.0", 16, AddressClass::kPrivate},
    {"198.18.0.0", 15, AddressClass::kPrivate},
    {"198.51.100.0", 24, AddressClass::kPrivate},
    {"203.0.113.0", 24, AddressClass::kPrivate},
    {"224.0.0.0", 3, AddressClass::kPrivate},
    {"0.0.0.0", 0, AddressClass::kPublic}};

constexpr AddressBlock kIpv6Blocks[] = {
    {"fe80::", 10, AddressClass::kLinkLocal},
    {"fd00:ec2::", 32, AddressClass::kLinkLocal},      // AWS's metadata
    {"fd20:ce::254", 128, AddressClass::kLinkLocal},   // Google Cloud's metadata
    {"::ffff:0:0", 96, AddressClass::kPublic, 12},     // Mapped
    {"64:ff9b::", 96, AddressClass::kPublic, 12},      // NAT64
    {"2002::", 16, AddressClass::kPublic, 2},          // 6to4
    {"::", 96, AddressClass::kPrivate, 12},            // Compatible, and loopback
    {"::ffff:0:0:0", 96, AddressClass::kPrivate, 12},  // Translated
    {"64:ff9b:1::", 48, AddressClass::kPrivate, 12},   // NAT64 for local use
    {"2001::", 23, AddressClass::kPrivate},            // Teredo, among others
    {"2001:db8::", 32, AddressClass::kPrivate},
    {"3fff::", 20, AddressClass::kPrivate},
    {"2000::", 3, AddressClass::kPublic},
    {"::", 0, AddressClass::kPrivate}};

AddressClass class_of_bytes(AddressBytes address) {
  const bool is_ipv4 = address.size() == 4;
  const auto holds_it = [&](const AddressBlock& block) {
    std::array<uint8_t, 16> start{};
    FOVEAL_CHECK(inet_pton(is_ipv4 ? AF_INET : AF_INET6, block.start, start.data()) == 1);
    for (int bit = 0; bit < block.bits; ++bit) {
      if (((address[bit / 8] ^ start[bit / 8]) & (0x80 >> (bit % 8))) != 0) return false;
    }
    return true;
  };
  using Blocks = std::span<const AddressBlock>;
  const Blocks blocks = is_ipv4 ? Blocks(kIpv4Blocks) : Blocks(kIpv6Blocks);
  const AddressBlock& block = *std::ranges::find_if(blocks, holds_it);
  if (block.ipv4_offset == 0) return block.kind;
  return std::max(block.kind, class_of_bytes(address.subspan(block.ipv4_offset, 4)));
}

}  // namespace

std::optional<AddressClass> classify_address(std::string_view address) {
  if (address.ends_with('.')) address.remove_suffix(1);
  const std::string without_zone(address.substr(0, address.find('%')));
  // Unlike inet_pton, this reads octal, hexadecimal and fewer than four parts, as resolvers do.
  if (in_addr ipv4{}; inet_aton(without_zone.c_str(), &ipv4) != 0) {
    return class_of_bytes({reinterpret_cast<const uint8_t*>(&ipv4), sizeof ipv4});
  }
  std::array<uint8_t, 16> ipv6{};
  if (inet_pton(AF_INET6, without_zone.c_str(), ipv6.data()) != 1) return std::nullopt;
  return class_of_bytes(ipv6);
}

}  // namespace foveal
