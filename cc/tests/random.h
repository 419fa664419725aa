// Seeded numbers that are the same with every compiler, which <random>'s distributions are not.
#ifndef TFV_TESTS_RANDOM_H_
#define TFV_TESTS_RANDOM_H_

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

namespace tfv::testing {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  int64_t Below(int64_t end) { return Bits() % end; }
  int64_t Between(int64_t lowest, int64_t highest) { return lowest + Below(highest - lowest + 1); }
  bool OneIn(int64_t odds) { return Below(odds) == 0; }
  double Uniform(double low, double high) { return low + (high - low) * (Bits() >> 11) * 0x1p-53; }

  std::vector<double> Uniforms(int64_t count, double low, double high) {
    std::vector<double> values(count);
    for (double& value : values) value = Uniform(low, high);
    return values;
  }

  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  template <class T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tfv::testing

#endif  // TFV_TESTS_RANDOM_H_
