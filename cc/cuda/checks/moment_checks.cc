// Moments must be the CPU's up to rounding, and errors the CPU's to the letter.
#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <stdexcept>

#include "cc/cuda/checks/checks.h"
#include "cc/cuda/checks/sides.h"
#include "cc/tests/random_forest.h"

namespace tfv::gpu {
namespace {

struct Case {
  int64_t rows, targets;
  std::vector<int64_t> offsets = {0}, ids;
  std::vector<double> y, weights;
  bool is_int64 = false;
  std::optional<testing::RandomForest> forest;  // Takes the place of `ids`.
  int64_t first_tree = 0;

  // `crowding` is the share of rows that go to one leaf.
  Case(int64_t rows, const std::vector<int64_t>& leaves, int64_t targets = 1,
       int64_t weight_sets = 0, double crowding = 0)
      : rows(rows), targets(targets), y(rows * targets), weights(rows * weight_sets) {
    std::mt19937_64 random(rows);
    std::uniform_real_distribution<double> unit;
    for (const int64_t count : leaves) offsets.push_back(offsets.back() + count);
    for (int64_t row = 0; row < rows; ++row) {
      for (const int64_t n : leaves) ids.push_back(unit(random) < crowding ? n / 2 : random() % n);
    }
    for (double& value : y) value = 1e9 + unit(random);
    for (double& weight : weights) weight = random() % 3 == 0 ? 0 : std::exp(8 * unit(random));
  }

  int64_t trees() const { return offsets.size() - 1; }
};

struct Outcome {
  std::vector<double> count, mean, deviations;
  std::string error;
};

Outcome Compute(Side& side, const Case& c) try {
  const int64_t leaves = c.offsets.back(), cells = leaves * c.targets;
  const Moments moments{c.rows,
                        c.targets,
                        side.Place(c.y),
                        side.Place(c.weights),
                        c.rows ? static_cast<int64_t>(c.weights.size()) / c.rows : 0,
                        c.first_tree,
                        c.offsets,
                        side.New<double>(leaves),
                        side.New<double>(cells),
                        side.New<double>(cells)};
  if (c.forest) {
    const Features features = side.PlaceFeatures(c.forest->words(), c.forest->Rows(c.rows, 1));
    side.Run(ForestMomentsJob{features, moments});
  } else if (c.is_int64) {
    side.Run(LeafMomentsJob{{side.Place(c.ids), true, c.rows}, moments});
  } else {
    const std::vector<int32_t> narrow(c.ids.begin(), c.ids.end());
    side.Run(LeafMomentsJob{{side.Place(narrow), false, c.rows}, moments});
  }
  return {side.Read(moments.count, leaves), side.Read(moments.mean, cells),
          side.Read(moments.deviations, cells), ""};
} catch (const std::invalid_argument& error) {
  return {{}, {}, {}, error.what()};
}

struct Setting {
  const char* name;
  bool deterministic, cramped;
};

constexpr Setting kOrdered = {"ordered", true, false};
constexpr Setting kSettings[] = {{"atomic", false, false},
                                 {"atomic, little memory", false, true},
                                 kOrdered,
                                 {"ordered, little memory", true, true}};

Outcome OnGpu(const Case& c, const Setting& setting) {
  Side gpu;
  gpu.device.deterministic = setting.deterministic;
  if (setting.cramped) {
    gpu.device.shared_bytes = 32 << 10;
    gpu.device.scratch_bytes = 32 << 10;
  }
  return Compute(gpu, c);
}

Outcome OnCpu(const Case& c) {
  Side cpu{Executor{}};
  return Compute(cpu, c);
}

bool Close(const std::vector<double>& got, const std::vector<double>& wanted, double relative) {
  return std::equal(got.begin(), got.end(), wanted.begin(), wanted.end(),
                    [=](double a, double b) { return std::abs(a - b) <= relative * std::abs(b); });
}

void ExpectMoments(const std::string& name, const Case& c) {
  const Outcome wanted = OnCpu(c);
  for (const Setting& setting : kSettings) {
    const Outcome got = OnGpu(c, setting);
    Expect(got.error.empty() && Close(got.count, wanted.count, c.weights.empty() ? 0 : 1e-12) &&
               Close(got.mean, wanted.mean, 1e-15) &&
               Close(got.deviations, wanted.deviations, 1e-10),
           name + " (" + setting.name + ") " + got.error);
  }
}

void ExpectRefusal(const std::string& name, const Case& c) {
  const std::string wanted = OnCpu(c).error;
  for (const Setting& setting : kSettings) {
    const std::string got = OnGpu(c, setting).error;
    Expect(!wanted.empty() && got == wanted,
           name + " (" + setting.name + "): got '" + got + "', wanted '" + wanted + "'");
  }
}

std::vector<int64_t> Trees(int trees, int64_t leaves) {
  return std::vector<int64_t>(trees, leaves);
}

void CheckShapes() {
  ExpectMoments("no rows", Case(0, {3, 4}));
  ExpectMoments("one row", Case(1, {3, 4}, 2, 1));
  ExpectMoments("a hundred trees", Case(2003, Trees(100, 256)));
  ExpectMoments("trees that do not fill the last group", Case(1500, Trees(67, 5), 1, 67));
  ExpectMoments("one tree with few leaves", Case(40001, {3}));
  ExpectMoments("uneven trees, three targets", Case(9001, {1, 700, 2, 31, 64}, 3, 1));
  ExpectMoments("one tree to a block", Case(30000, Trees(3, 4096), 1, 3));
  ExpectMoments("too many leaves for shared memory", Case(9000, {9000, 2, 5}, 2, 3));
  ExpectMoments("most rows in one leaf", Case(20000, Trees(7, 100), 1, 1, 0.95));
  ExpectMoments("most rows in one leaf of many", Case(20000, Trees(2, 9000), 1, 0, 0.95));
  Case wide_ids(3000, Trees(9, 40), 2, 9);
  wide_ids.is_int64 = true;
  ExpectMoments("int64 indices", wide_ids);
}

void CheckPivots() {
  for (const double weight : {0.0, -0.0, 1e-40}) {
    Case c(3000, {1, 4}, 1, 1);
    for (int64_t row = 0; row < 1000; ++row) c.y[row] = -1e15, c.weights[row] = weight;
    for (int64_t row = 2500; row < 3000; ++row) c.y[row] = 1e15, c.weights[row] = weight;
    ExpectMoments("light outliers first and last", c);
  }
  Case far_apart(3000, {6});
  for (int64_t row = 0; row < 3000; ++row) far_apart.y[row] += 1e11 * far_apart.ids[row];
  ExpectMoments("leaves far apart", far_apart);
  Case constant(3000, {5, 2}, 1, 2);
  constant.y.assign(3000, 1e9 + 0.1);
  ExpectMoments("a constant target has no variance at all", constant);
}

void CheckForests() {
  const testing::RandomForest forest({11}, 5);
  for (const int64_t rows : {0, 2500}) {
    for (const int first_tree : {0, 4}) {
      std::vector<int64_t> leaves;
      for (int tree = first_tree; tree < 11; ++tree) {
        leaves.push_back(forest.leaf_offsets()[tree + 1] - forest.leaf_offsets()[tree]);
      }
      Case c(rows, leaves, 2, first_tree ? leaves.size() : 1);
      c.forest = forest;
      c.first_tree = first_tree;
      ExpectMoments("a forest", c);
      for (size_t tree = 0; tree < c.offsets.size(); ++tree) c.offsets[tree] = tree;
      ExpectMoments("a forest with more leaves than it declares", c);
    }
  }
}

void CheckRefusals() {
  const Case good(2000, {4, 9, 2}, 2, 3);
  for (const int64_t id : {int64_t{-1}, int64_t{9}, int64_t{1} << 32}) {
    Case c = good;
    c.is_int64 = id > 9;
    c.ids[700 * 3 + 1] = c.ids[1900 * 3 + 1] = id;
    c.weights[2000 + 700] = 0;
    ExpectRefusal("a stray index, though its row has no weight", c);
  }
  for (const double value : {NAN, INFINITY, -INFINITY, -1.0f}) {
    Case c = good;
    c.ids[0] = -1;
    c.weights[2500] = c.weights[5999] = value;
    ExpectRefusal("a bad weight, before a stray index", c);
    if (std::isfinite(value)) continue;
    c.y[1001] = c.y[3999] = value;
    ExpectRefusal("a bad target, before a bad weight", c);
  }
  Case large_y = good, large_weights = good;
  for (int row = 0; row < 2000; row += 2) large_y.y[2 * row] = 1e200;
  ExpectRefusal("squares that overflow", large_y);
  large_weights.weights.assign(6000, 1e308);
  ExpectRefusal("weights that overflow", large_weights);
}

void CheckDeterminism() {
  const auto same = [](const Outcome& a, const Outcome& b) {
    return a.count == b.count && a.mean == b.mean && a.deviations == b.deviations;
  };
  const Case c(20000, {3, 50}, 2, 2);
  Expect(same(OnGpu(c, kOrdered), OnGpu(c, kOrdered)), "ordered sums repeat to the bit");
  const Case one_chunk(300, {3, 50}, 2, 2);
  Expect(same(OnGpu(one_chunk, kOrdered), OnCpu(one_chunk)), "one chunk rounds as the CPU does");
}

}  // namespace

void CheckMoments() {
  CheckShapes();
  CheckPivots();
  CheckForests();
  CheckRefusals();
  CheckDeterminism();
}

}  // namespace tfv::gpu
