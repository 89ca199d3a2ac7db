#include "ggml/memory.h"

#include <atomic>
#include <cstring>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace makeway::ggml {
namespace {

constexpr size_t kCacheLine = 64;

#ifdef __linux__

void* reserve(size_t size) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

void release(Buffer* buffer) { munmap(buffer->context, buffer->size); }

#else

void* reserve(size_t size) {
    return operator new(size, std::align_val_t(kCacheLine), std::nothrow);
}

void release(Buffer* buffer) { operator delete(buffer->context, std::align_val_t(kCacheLine)); }

#endif

std::atomic<uint64_t> write_count{0};

char* begin_write(const Buffer* buffer, void* data) {
    if (buffer->usage != kComputeUsage) write_count++;
    return static_cast<char*>(data);
}

void count_writes(Buffer& buffer) {
    buffer.set_tensor = [](Buffer* self, Tensor* to, const void* data, size_t offset, size_t size) {
        std::memcpy(begin_write(self, to->data) + offset, data, size);
    };
    buffer.memset_tensor = [](Buffer* self, Tensor* to, uint8_t value, size_t offset, size_t size) {
        std::memset(begin_write(self, to->data) + offset, value, size);
    };
    buffer.clear = [](Buffer* self, uint8_t value) {
        std::memset(begin_write(self, self->context), value, self->size);
    };
}

Buffer* allocate(BufferType* type, size_t size) {
    void* memory = reserve(size);
    if (!memory) return nullptr;
    Buffer* buffer = static_cast<const Library*>(type->context)->buffer_from_pointer(memory, size);
    buffer->buft = type, buffer->free_buffer = release;
    count_writes(*buffer);
    return buffer;
}

}  // namespace

uint64_t outside_writes() { return write_count; }

BufferType make_buffer_type(Device* device, const Library* library) {
    BufferType type = {};
    type.get_name = [](BufferType*) { return "makeway"; };
    type.alloc_buffer = allocate;
    type.get_alignment = [](BufferType*) { return kCacheLine; };
    type.is_host = [](BufferType*) { return true; };
    type.device = device;
    type.context = const_cast<Library*>(library);
    return type;
}

}  // namespace makeway::ggml
