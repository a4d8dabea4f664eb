#include "net/address.h"

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>

#include "net/url.h"

namespace foveal {
namespace {

void expect_class(std::optional<AddressClass> expected,
                  std::initializer_list<const char*> addresses) {
  for (const char* address : addresses) EXPECT_EQ(classify_address(address), expected) << address;
}

TEST(Address, LinkLocalAndMetadataAddressesAreKnownInEverySpelling) {
  expect_class(AddressClass::kLinkLocal, {"169.254.0.0",
                                          "169.254.255.255",
                                          "fe80::1",
                                          "FEBF::1",
                                          "fe80::1%eth0",
                                          "::ffff:169.254.1.2",
                                          "::ffff:a9fe:102",
                                          "64:ff9b::169.254.1.2",
                                          "::169.254.1.2",
                                          "::ffff:0:169.254.1.2",
                                          "64:ff9b:1::a9fe:102",
                                          "2002:a9fe:102::1",
                                          "169.254.1.2.",
                                          "0xa9fe0102",
                                          "0251.0376.1.2",
                                          "100.100.100.200",
                                          "168.63.129.16",
                                          "192.0.0.192",
                                          "fd00:ec2::254",
                                          "fd20:ce::254"});
}

TEST(Address, EachPrivateBlockIsKnownAtBothEnds) {
  expect_class(
      AddressClass::kPrivate,
      {"0.0.0.0",         "0.255.255.255",  "10.0.0.0",        "10.255.255.255", "100.64.0.0",
       "100.127.255.255", "127.0.0.1",      "127.255.255.255", "172.16.0.0",     "172.31.255.255",
       "192.0.0.1",       "192.0.2.255",    "192.88.99.1",     "192.168.0.0",    "192.168.255.255",
       "198.18.0.0",      "198.19.255.255", "198.51.100.1",    "203.0.113.1",    "224.0.0.0",
       "239.255.255.255", "240.0.0.0",      "255.255.255.255"});
  expect_class(AddressClass::kPrivate,
               {"::", "::1", "fc00::", "fdff::1", "fe7f::1", "fec0::1", "ff02::1", "ff0e::1",
                "100::1", "2001::1", "2001:1ff::1", "2001:db8::1", "3fff::1", "5f00::1"});
}

TEST(Address, APrivateAddressStaysSoHoweverItIsWrittenOrEmbedded) {
  expect_class(AddressClass::kPrivate,
               {"0", "127.1", "2130706433", "0x7f000001", "0177.0.0.01", "10.1.", "::ffff:7f00:1",
                "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::192.168.0.1", "2002:a00:1::a9fe:102",
                "64:ff9b:1::8.8.8.8", "::8.8.8.8"});
}

TEST(Address, TheNeighboursOfThoseBlocksArePublic) {
  expect_class(AddressClass::kPublic,
               {"1.0.0.0",        "9.255.255.255",   "11.0.0.0",       "100.63.255.255",
                "100.128.0.0",    "126.255.255.255", "128.0.0.0",      "169.253.255.255",
                "169.255.0.0",    "172.15.255.255",  "172.32.0.0",     "192.167.255.255",
                "192.169.0.0",    "198.17.255.255",  "198.20.0.0",     "223.255.255.255",
                "2001:200::1",    "2606:4700::1",    "::ffff:8.8.8.8", "64:ff9b::8.8.8.8",
                "2002:808:808::1"});
}

TEST(Address, ANameHasNoClass) {
  expect_class(std::nullopt, {"", "localhost", "example.test", "169.254.1.2.example.test"});
}

TEST(Address, AHostIsKnownHoweverAUrlWritesIt) {
  for (const std::string host :
       {"2851995906", "0xA9FE0102", "0xa9.0xfe.1.2", "0251.0376.01.02", "169.254.258",
        "169.16646402", "169.254.1.2.", "%31%369.254.1.2", "x@169.254.1.2:80",
        "[::FFFF:169.254.1.2]", "[0:0:0:0:0:ffff:a9fe:102]", "[fe80::1%25eth0]"}) {
    const std::optional<Url> url = Url::parse("http://" + host + "/");
    EXPECT_TRUE(url && classify_address(url->host()) == AddressClass::kLinkLocal) << host;
  }
}

}  // namespace
}  // namespace foveal
