// Pictures and detectors on the simulated card, which ends the test on any misuse of memory or streams.
// tests/python has the families, the files and the comparison with OpenCV.
#include <future>

#include "core/layout.hpp"
#include "failures.hpp"
#include "runtime/card/card.hpp"
#include "runtime/loading/open.hpp"
#include "support.hpp"
#include "vision/detector_service.hpp"

namespace treadle::test {
namespace {

constexpr int spot_cells = 16;

// Has Ultralytics' signature. It reports each 8x8 cell of its input, with the level of red there as the score.
std::vector<Tensor> find_red_spots(std::span<const TensorView> inputs) {
  const Tensor table(DType::float32, {1, spot_cells, 6});
  for (int cell = 0; cell < spot_cells; ++cell) {
    const int x = cell % 4 * 8;
    const int y = cell / 4 * 8;
    const float red = static_cast<const float*>(inputs[0].data)[(y + 4) * 32 + x + 4];
    std::ranges::copy(std::array<float, 6>{1.0F * x, 1.0F * y, x + 8.0F, y + 8.0F, red, 1},
                      &table.values<float>()[6 * cell]);
  }
  return {table};
}

backend::Facts spot_facts() {
  return {Signature::of({{"images", DType::float32, {1, 3, 32, 32}}}, {{"found", DType::float32, {1, spot_cells, 6}}}),
          "a test's"};
}

class SpotEngine final : public backend::CardEngine {
 public:
  explicit SpotEngine(SimulatedCard& card) : card_(card) {}

  [[nodiscard]] const backend::Facts& facts() const noexcept override { return facts_; }
  std::unique_ptr<backend::Executor> make_executor() override { return std::make_unique<Lane>(card_); }

 private:
  struct Lane final : backend::Executor, backend::Context {
    explicit Lane(SimulatedCard& on) : card(on), table(on.allocate(device::Memory::card, 512)) {}

    std::unique_ptr<Context> make_context(backend::Purpose /*purpose*/) override {
      return std::make_unique<Lane>(*this);
    }

    std::vector<TensorView> enqueue(std::span<const TensorView> inputs, void* stream, bool /*capturing*/) override {
      const TensorView output{table.get(), DType::float32, {1, spot_cells, 6}, {}, {card.ordinal()}};
      card.submit({[input = inputs[0], to = table, bytes = output.bytes()] {
                    std::memcpy(to.get(), find_red_spots(std::span(&input, 1))[0].data(), bytes);
                  }},
                  stream);
      return {output};
    }

    SimulatedCard& card;
    device::Handle table;
  };

  SimulatedCard& card_;
  backend::Facts facts_ = spot_facts();
};

Model spot_detector(const std::vector<SimulatedCard*>& cards, LoadOptions load = {}) {
  load.lanes = 2;
  std::vector<int> ordinals;
  if (!cards.empty()) load.devices.clear();
  for (const SimulatedCard* card : cards) {
    ordinals.push_back(card->ordinal());
    load.devices.push_back("cuda:" + std::to_string(card->ordinal()));
  }
  const auto loader = [](device::Budget& budget) {
    return std::make_unique<SpotEngine>(SimulatedCard::get(budget.device().ordinal()));
  };
  const Model model = cards.empty() ? runtime::open_function("spots", find_red_spots, spot_facts(), {})
                                    : runtime::open_on_cards("spots", ordinals, loader, {.lanes = 2});
  EXPECT_EQ(detector_families(model), std::vector<std::string>{"ultralytics-nms"});
  return vision::make_detector(model, {.score = 0.5F}, load);
}

// 64x64, and red in one cell.
Tensor spot_picture(int cell) {
  const Tensor pixels(DType::uint8, {64, 64, 3});
  const std::span levels = pixels.values<std::uint8_t>();
  for (int i = 0; i < std::ssize(levels); ++i)
    levels[i] = i % 3 == 0 && i / 3 % 64 / 16 + i / 3 / 64 / 16 * 4 == cell ? 255 : 0;
  return pixels;
}

TensorView file_view(const std::string& file) {
  return view(file.data(), file.size(), DType::uint8, {std::ssize(file)});
}

AssertionResult finds_spot(const Outputs& outputs, int cell) {
  const Detections found(outputs);
  const float x = 16.0F * (cell % 4);
  const float y = 4.0F * (cell - cell % 4);
  if (found.size() == 1 && std::ranges::equal(found.boxes.values<float>(), std::array{x, y, x + 16, y + 16}))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << found.size() << " boxes, and not just cell " << cell;
}

TEST(Detector, GivesEachThreadItsOwnBoxesFromEveryKindOfPicture) {
  using Cards = std::vector<SimulatedCard*>;
  for (const Cards& cards : {Cards{}, Cards{&fresh_card(), &SimulatedCard::get(0)}}) {
    const Model detector = spot_detector(cards);
    in_parallel(spot_cells, [&](int cell) {
      const Tensor pixels = spot_picture(cell);
      const std::string jpeg = pictures::encode(pixels, "jpeg");
      const std::string png = pictures::encode(pixels, "png");
      const Tensor decoded =
          pictures::decode(file_view(jpeg), cards.empty() ? Place::host : cards[cell % 2]->ordinal());
      for (const TensorView& picture : {pixels.view(), file_view(jpeg), file_view(png), decoded.view()}) {
        EXPECT_TRUE(finds_spot(detector(picture), cell));
        EXPECT_TRUE(finds_spot(detector.submit(picture).get(), cell));
      }
    });
    EXPECT_EQ(detector.stats().requests, 8U * spot_cells);
    EXPECT_EQ(detector.stats().rows, 8U * spot_cells);
  }
}

TEST(Detector, SurvivesTheFailureOfEachCall) {
  SimulatedCard& card = crowded_card();
  const Model detector = spot_detector({&card});
  int round = 0;
  const auto scenario = [&] {
    const int cell = ++round % spot_cells;
    const Tensor pixels = spot_picture(cell);
    const std::string jpeg = pictures::encode(pixels, "jpeg");
    survives([&] { EXPECT_TRUE(finds_spot(detector(pixels), cell)); });
    survives([&] { EXPECT_TRUE(finds_spot(detector.submit(file_view(jpeg)).get(), cell)); });
    survives([&] { EXPECT_TRUE(finds_spot(detector(pictures::decode(file_view(jpeg), card.ordinal())), cell)); });
  };
  fail_each(Trouble::refusal, scenario, [&] {
    EXPECT_TRUE(eventually([&] { return detector.stats().pending == 0; }));
    runtime::Card::get(card.ordinal()).trim();
  });
  detector.close();
  EXPECT_TRUE(comes_to_hold(card, 0));
}

TEST(Detector, JpegsShareBatchesAndABadOneFailsAlone) {
  SimulatedCard& card = fresh_card();
  const Model detector = spot_detector({&card});
  const auto gate = std::make_shared<Gate>();
  Shut shut(*gate);
  card.stall_jpeg(gate);
  std::vector futures{detector.submit(file_view(pictures::encode(spot_picture(0), "jpeg")))};
  ASSERT_TRUE(shut.holds(1));
  const auto submit = [&](int cell) {
    futures.push_back(detector.submit(file_view(pictures::encode(spot_picture(cell), "jpeg"))));
  };
  // Behind the batch that is held, only a full one starts.
  for (int cell = 1; cell <= 3; ++cell) submit(cell);
  EXPECT_TRUE(finds_spot(futures[3].get(), 3));
  EXPECT_EQ(card.jpeg_batches(), (std::vector<std::size_t>{1, 3}));
  // The hardware refuses this batch, so all of it goes through the CPU.
  card.refuse_next_jpeg_batch();
  for (int cell = 4; cell <= 6; ++cell) submit(cell);
  const std::string whole = pictures::encode(spot_picture(7), "jpeg");
  const Future cut_off = detector.submit(file_view(whole.substr(0, whole.size() - 20)));
  EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = cut_off.get(); }, {"JPEG file cannot be decoded"}));
  EXPECT_TRUE(finds_spot(futures[6].get(), 6));
  shut.open();
  for (int cell = 0; cell <= 6; ++cell) EXPECT_TRUE(finds_spot(futures[cell].get(), cell));
  EXPECT_EQ(card.jpeg_batches().size(), 2U);
  EXPECT_EQ(card.downloads(), 0);
}

TEST(Detector, DecodesOnTheCpuForACardWithNoJpegHardware) {
  SimulatedCard& card = fresh_card();
  card.set_jpeg_engines(0);
  const Model detector = spot_detector({&card});
  EXPECT_TRUE(finds_spot(detector(file_view(pictures::encode(spot_picture(5), "jpeg"))), 5));
  EXPECT_TRUE(mentions(detector.describe(), {"on the CPU, as the card has no JPEG hardware"}));
}

TEST(Detector, WaitsForACallersStreamWithinItsQueueAndTimeout) {
  SimulatedCard& card = SimulatedCard::get(0);
  const Model detector = spot_detector({&card}, {.max_queue = 2});
  const device::Handle stream = card.create_stream(0);
  const Tensor picture = to_card(spot_picture(9), card, stream.get());
  const auto gate = std::make_shared<Gate>();
  Shut shut(*gate);
  card.stall(stream.get(), gate);
  const Future patient = detector.submit(picture);
  EXPECT_TRUE(finds_spot(detector(spot_picture(2)), 2));
  EXPECT_TRUE(fails<DeadlineExceeded>([&] { detector(picture, {.timeout = 5ms}); }));
  const Future second = detector.submit(picture);
  EXPECT_TRUE(fails<Overloaded>([&] { detector(spot_picture(2), {.wait = false}); }));
  auto closing = std::async(std::launch::async, [&] { detector.close(); });
  shut.open();
  closing.get();
  EXPECT_TRUE(finds_spot(patient.get(), 9));
  EXPECT_TRUE(finds_spot(second.get(), 9));
  EXPECT_TRUE(fails<Closed>([&] { detector(picture); }));
}

TEST(Detector, ALostCardFailsEveryPicture) {
  SimulatedCard& card = fresh_card();
  const Model detector = spot_detector({&card});
  const auto gate = std::make_shared<Gate>();
  const Shut shut(*gate);
  card.stall_jpeg(gate);
  const std::string jpeg = pictures::encode(spot_picture(1), "jpeg");
  const std::array futures{detector.submit(file_view(jpeg)), detector.submit(file_view(jpeg))};
  ASSERT_TRUE(shut.holds(1));
  card.inject_fault();
  for (const Future& future : futures) EXPECT_TRUE(fails<DeviceLost>([&] { std::ignore = future.get(); }));
  EXPECT_TRUE(fails<DeviceLost>([&] { detector(spot_picture(1)); }));
  EXPECT_FALSE(detector.healthy());
}

// The host has a quick path, and the simulated card goes a pixel at a time as the kernel does.
TEST(Pictures, TheHostAndTheCardAgreeOnRandomSteps) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int round = 0; round < 100; ++round) {
    const Tensor pixels(DType::uint8, {1 + below(40), 1 + below(40), 1 + below(4)});
    std::ranges::generate(pixels.values<std::uint8_t>(), [&] { return below(256); });
    const Tensor uploaded = pictures::decode(pixels, 0);
    const pictures::Resizing resizing{
        {1 + below(30), 1 + below(30)}, static_cast<pictures::Fit>(below(5)), 114, below(2) == 0};
    const pictures::Format format{{1, 2, 3},
                                  {4, 5, 6},
                                  static_cast<pictures::Channels>(below(3)),
                                  below(2) == 0,
                                  std::array{DType::float32, DType::float16, DType::uint8}[below(3)]};
    const float left = 0.7F * below(60) - 9;
    const std::array box{left, left / 2, left + 0.3F * below(50), left / 2 + 0.3F * below(50)};
    EXPECT_TRUE(same(pictures::to_host(pictures::normalise(uploaded, format, resizing)),
                     pictures::normalise(pixels, format, resizing)));
    EXPECT_TRUE(same(pictures::to_host(pictures::crop(uploaded, box, resizing.size, format)),
                     pictures::crop(pixels, box, resizing.size, format)));
  }
}

// Here too, so that the sanitizers watch the codecs' error paths.
TEST(Pictures, DamagedFilesGivePixelsOrAnError) {
  std::mt19937 random(2);
  int refused = 0;
  for (int round = 0; round < 400; ++round) {
    std::string file = pictures::encode(spot_picture(round % spot_cells), round % 2 == 0 ? "jpeg" : "png");
    file[random() % file.size()] = static_cast<char>(random());
    if (round % 3 == 0) file.resize(1 + random() % file.size());
    try {
      EXPECT_EQ(pictures::decode(file_view(file), round % 4 < 2 ? Place::host : 0, 1 << 16).shape().back(), 3);
    } catch (const InvalidInput&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 200);
}

TEST(Pictures, OnlyWholeJpegsReachTheHardware) {
  std::mt19937 random(3);
  SimulatedCard& card = fresh_card();
  for (std::size_t round = 1; round <= 40; ++round) {
    const Tensor pixels(DType::uint8, {Shape::value_type(1 + random() % 70), Shape::value_type(1 + random() % 70), 3});
    std::ranges::generate(pixels.values<std::uint8_t>(), [&] { return random() % (1 << round % 9); });
    std::string file = pictures::encode(pixels, "jpeg");
    EXPECT_TRUE(
        same(pictures::to_host(pictures::decode(file_view(file), card.ordinal())), pictures::decode(file_view(file))));
    file.erase(file.size() - 5, 3);
    EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = pictures::decode(file_view(file), card.ordinal()); }));
    ASSERT_EQ(card.jpeg_batches().size(), round);
  }
}

TEST(Pictures, DetectionsAreDrawnAndSaved) {
  const Tensor picture = spot_picture(5);
  const std::filesystem::path path = scratch("drawn.png");
  pictures::save(Detections(spot_detector({})(picture)).draw(picture, std::vector<std::string>{"", "spot"}), path);
  const Tensor drawn = pictures::decode(pictures::read(path));
  const auto green_at = [&](int x, int y) { return drawn.values<std::uint8_t>()[3 * (64 * y + x) + 1]; };
  EXPECT_GT(green_at(16, 24), 0);
  EXPECT_EQ(green_at(24, 24), 0);
}

}  // namespace
}  // namespace treadle::test
