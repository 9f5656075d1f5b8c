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
