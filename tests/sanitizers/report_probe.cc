// report_probe FAULT [confined]: commits a fault on purpose, to show that its report is not lost.

#include <sys/resource.h>
#include <unistd.h>

#include <climits>
#include <string_view>
#include <thread>
#include <vector>

int main(int count, char** words) {
  if (count < 2) return 2;
  const std::string_view fault = words[1];
  if (count > 2) {
    const rlimit none{};
    for (int descriptor = 3; descriptor < 64; ++descriptor) close(descriptor);
    setrlimit(RLIMIT_NOFILE, &none);
  }

  std::vector<int> numbers(count);
  if (fault == "overrun") *(numbers.data() + count) = 1;
  if (fault == "overflow") numbers[0] = INT_MAX - 1 + count;
  if (fault == "leak") std::thread([&] { new std::vector<int>(numbers); }).join();
  if (fault == "race") {
    std::thread other([&] { ++numbers[0]; });
    ++numbers[0];
    other.join();
  }
  return 0;
}
