// Runs every test, or those whose names contain the argument.
#include <cstdio>
#include <exception>
#include <map>
#include <string>

#include "cc/core/walker.h"
#include "cc/tests/check.h"

namespace tfv::testing {
namespace {

std::multimap<std::string, void (*)()>& Tests() {
  static std::multimap<std::string, void (*)()> tests;
  return tests;
}

bool Passes(const std::string& name, void (*body)()) {
  try {
    body();
    return true;
  } catch (const Failure& failure) {
    printf("FAILED %s: %s\n", name.c_str(), failure.message.c_str());
  } catch (const std::exception& error) {
    printf("FAILED %s: threw %s\n", name.c_str(), error.what());
  }
  return false;
}

}  // namespace

bool RegisterTest(const char* name, void (*body)()) {
  Tests().emplace(name, body);
  return true;
}

}  // namespace tfv::testing

int main(int argc, char** argv) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  printf("Walker variants on this CPU: %zu\n", tfv::SupportedWalkers().size());
  int passed = 0, failed = 0;
  for (const auto& [name, body] : tfv::testing::Tests()) {
    if (argc > 1 && name.find(argv[1]) == std::string::npos) continue;
    ++(tfv::testing::Passes(name, body) ? passed : failed);
  }
  printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}
