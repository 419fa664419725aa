// The whole test framework, so that the core's tests need only a compiler.
#ifndef TFV_TESTS_CHECK_H_
#define TFV_TESTS_CHECK_H_

#include <cmath>
#include <sstream>
#include <string>

namespace tfv::testing {

// Not a std::exception, so that no handler for the core's errors can swallow it.
struct Failure {
  std::string message;
};

template <class... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  std::ostringstream message;
  message.precision(17);
  ((message << parts << ' '), ...);
  throw Failure{message.str()};
}

bool RegisterTest(const char* name, void (*body)());

// The message of the `Error` that `action` must throw.
template <class Error, class Action>
std::string MessageOf(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  Fail("Nothing was thrown.");
}

}  // namespace tfv::testing

#define TEST(name)                                                           \
  void name();                                                               \
  const bool name##IsRegistered = ::tfv::testing::RegisterTest(#name, name); \
  void name()

// The arguments after the condition are printed on failure.
#define CHECK(condition, ...) \
  ((condition) ? void() : ::tfv::testing::Fail(__FILE__, __LINE__, #condition, ##__VA_ARGS__))

#define CHECK_NEAR(got, expected, tolerance) \
  CHECK(std::abs((got) - (expected)) <= (tolerance), "got", got, "expected", expected)

#endif  // TFV_TESTS_CHECK_H_
