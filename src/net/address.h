#pragma once

#include <optional>
#include <string_view>

namespace foveal {

/// Who can reach an IP address, from the most open class to the most guarded.
enum class AddressClass {
  kPublic,
  kPrivate,    // Loopback, private networks, CGNAT, multicast, and all that is reserved.
  kLinkLocal,  // With the other addresses at which clouds serve a machine its credentials.
};

/// The class of a numeric address, in any spelling that resolvers read; nothing for a name. An IPv6
/// address that leads to an IPv4 one is at least as guarded as that.
std::optional<AddressClass> classify_address(std::string_view address);

}  // namespace foveal
