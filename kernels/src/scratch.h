// `Scratch` is working memory that only grows, and starts on a cache line.
#pragma once

#include <cstddef>
#include <vector>

namespace makeway {

template <typename Number>
constexpr Number ceil_div(Number a, Number b) {
    return (a + b - 1) / b;
}

class Scratch {
  public:
    // Makes `parts` separate parts, such as one for each thread.
    void reserve(size_t bytes_each, size_t parts = 1) {
        lines_each_ = ceil_div(bytes_each, sizeof(Line));
        if (lines_.size() < lines_each_ * parts) lines_ = std::vector<Line>(lines_each_ * parts);
    }

    template <typename Item>
    Item* part(size_t index = 0) {
        return reinterpret_cast<Item*>(lines_.data() + index * lines_each_);
    }

  private:
    struct alignas(64) Line {
        char bytes[64];
    };
    std::vector<Line> lines_;
    size_t lines_each_ = 0;
};

}  // namespace makeway
