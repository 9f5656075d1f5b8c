// The cache on disk.
#include "backend/cache.hpp"
#include "os/files.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

TEST(Cache, FindsOnlyWhatWasStoredUnderThatKindAndKey) {
  const backend::Cache cache(scratch("cache"));
  cache.store("plan", "key", "content");
  EXPECT_EQ(cache.find("plan", "key"), "content");
  EXPECT_FALSE(cache.find("plan", "other"));
  EXPECT_FALSE(cache.find("kernels", "key"));
}

TEST(Cache, AnEntryDamagedAnywhereReadsAsMissing) {
  const std::filesystem::path folder = scratch("cache");
  const backend::Cache cache(folder);
  cache.store("plan", "key", "content");
  const std::filesystem::path entry = *std::filesystem::directory_iterator(folder);
  const std::string whole = os::read_file(entry);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    write_file(entry, whole.substr(0, at));
    EXPECT_FALSE(cache.find("plan", "key")) << "cut at " << at;
    write_file(entry, std::string(whole).replace(at, 1, "?"));
    EXPECT_FALSE(cache.find("plan", "key")) << "changed at " << at;
  }
}

TEST(Cache, PastItsLimitItDropsWhatHasGoneUnusedLongestAndNoFileOfTheUsers) {
  const std::filesystem::path folder = scratch("cache");
  const backend::Cache cache(folder, 2500);
  const std::string content(1000, 'x');
  cache.store("plan", "used", content);
  cache.store("kernels", "unused", content);
  const std::array own{write_file(folder / "model.plan", content),
                       write_file(folder / (std::string(32, 'a') + ".jpg"), content)};
  for (const auto& file : std::filesystem::directory_iterator(folder))
    last_write_time(file.path(), file.last_write_time() - 1h);
  ASSERT_TRUE(cache.find("plan", "used"));
  cache.store("plan", "new", content);
  EXPECT_TRUE(cache.find("plan", "used"));
  EXPECT_FALSE(cache.find("kernels", "unused"));
  cache.store("plan", "huge", std::string(5000, 'x'));
  EXPECT_TRUE(cache.find("plan", "huge"));
  EXPECT_FALSE(cache.find("plan", "new"));
  for (const auto& file : own) EXPECT_TRUE(exists(file));
}

TEST(Cache, AFolderThatCannotBeMadeOnlyMeansMisses) {
  const backend::Cache cache(write_file(scratch("file"), "") / "cache");
  cache.store("plan", "key", "content");
  EXPECT_FALSE(cache.find("plan", "key"));
}

TEST(Cache, WritersAtOnceLeaveOneWholeEntry) {
  const std::filesystem::path folder = scratch("cache");
  in_parallel(4, [&](int thread) {
    const backend::Cache cache(folder);
    for (int i = 0; i < 10; ++i) {
      cache.store("plan", "key", std::string(10000, static_cast<char>('a' + thread)));
      EXPECT_TRUE(cache.find("plan", "key"));
    }
  });
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder)), 1);
}

}  // namespace
}  // namespace treadle::test
