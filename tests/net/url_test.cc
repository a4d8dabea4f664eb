#include "net/url.h"

#include <gtest/gtest.h>

namespace foveal {
namespace {

TEST(Url, LinkLocalAddressesAreKnownInEverySpelling) {
  for (const char* address :
       {"169.254.0.0", "169.254.255.255", "fe80::1", "FEBF::1", "fe80::1%eth0",
        "::ffff:169.254.1.2", "::ffff:a9fe:102", "64:ff9b::169.254.1.2", "::169.254.1.2",
        "::ffff:0:169.254.1.2", "64:ff9b:1::a9fe:102", "2002:a9fe:102::1", "169.254.1.2.",
        "0xa9fe0102", "0251.0376.1.2"}) {
    EXPECT_TRUE(is_link_local(address)) << address;
  }
  for (const char* address :
       {"169.253.255.255", "169.255.0.0", "127.0.0.1", "10.0.0.1", "::1", "fe7f::1", "fec0::1",
        "a9fe::1", "::ffff:10.0.0.1", "2002:a00:1::a9fe:102", "169.254", "169.254.1.2.example.test",
        "example.test", ""}) {
    EXPECT_FALSE(is_link_local(address)) << address;
  }
}

// Behind a proxy, which resolves names itself, the URL's own host is all that can be judged.
TEST(Url, ALinkLocalHostIsKnownHoweverAUrlWritesIt) {
  for (const std::string host :
       {"2851995906", "0xA9FE0102", "0xa9.0xfe.1.2", "0251.0376.01.02", "169.254.258",
        "169.16646402", "169.254.1.2.", "%31%369.254.1.2", "x@169.254.1.2:80",
        "[::FFFF:169.254.1.2]", "[0:0:0:0:0:ffff:a9fe:102]", "[fe80::1%25eth0]"}) {
    const std::optional<Url> url = Url::parse("http://" + host + "/");
    EXPECT_TRUE(url && is_link_local(url->host())) << host;
  }
}

TEST(Url, TheHostIsTheOneThatWouldBeContacted) {
  EXPECT_EQ(Url::parse("HTTP://Example.TEST:81/a")->host(), "example.test");
  EXPECT_EQ(Url::parse("http://listed.test@other.test/")->host(), "other.test");
  EXPECT_EQ(Url::parse("http://other.test#@listed.test/")->host(), "other.test");
  EXPECT_EQ(Url::parse("http://0x7f.1/")->host(), "127.0.0.1");
  EXPECT_EQ(Url::parse("http://[::1]:8/")->host(), "::1");
}

TEST(Url, OriginsDifferBySchemeAndPortButNotBySpelling) {
  EXPECT_EQ(Url::parse("https://A.test:443/x")->origin(), "https://a.test");
  EXPECT_EQ(Url::parse("http://a.test:443/x")->origin(), "http://a.test:443");
}

TEST(Url, OnlyWellFormedHttpAndHttpsParse) {
  for (const char* text : {"", "a.test/x", "http://", "ftp://a.test/", "file:///x", "http://a b/",
                           "http://a.test:99999/"}) {
    EXPECT_FALSE(Url::parse(text)) << text;
  }
  EXPECT_FALSE(Url::parse(std::string("http://a.test/") + '\0'));
}

TEST(Url, SecretsAreNeitherShownNorCarriedToAnotherHost) {
  const Url url = *Url::parse("https://name:secret@a.test/folder/x?key=secret");
  EXPECT_EQ(url.shown(), R"("https://a.test/folder/x")");
  EXPECT_EQ(url.follow("y")->text(), "https://name:secret@a.test/folder/y");
  EXPECT_EQ(url.follow("//b.test/y")->text(), "https://b.test/y");
  EXPECT_EQ(url.follow("https://b.test/y")->text(), "https://b.test/y");
}

TEST(Url, PercentEscapesRoundTripAndStrayPercentsStay) {
  EXPECT_EQ(percent_encode("refs/pr/1 é"), "refs%2Fpr%2F1%20%C3%A9");
  EXPECT_EQ(percent_decode("refs%2fpr%2F1%20%C3%A9"), "refs/pr/1 é");
  EXPECT_EQ(percent_decode("100%+%zz%-1%4"), "100%+%zz%-1%4");
}

}  // namespace
}  // namespace foveal
