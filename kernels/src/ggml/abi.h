// Declares the few structures of ggml that a back end needs, for the version that makeway pins. The
// installed package lacks ggml's private headers. `tests/abi.cpp` checks these declarations against
// the real headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace makeway::ggml {

constexpr int kApiVersion = 3;

enum DataType : int { kF32 = 0, kF16 = 1, kI32 = 26, kI64 = 27, kBF16 = 30 };

enum Op : int {
    kNone = 0,
    kDup = 1,
    kAdd = 2,
    kSub = 5,
    kMul = 6,
    kDiv = 7,
    kSqr = 8,
    kSqrt = 9,
    kConcat = 21,
    kNorm = 23,
    kRmsNorm = 24,
    kL2Norm = 27,
    kMulMat = 28,
    kMulMatId = 29,
    kScale = 31,
    kCpy = 33,
    kCont = 34,
    kReshape = 35,
    kView = 36,
    kPermute = 37,
    kTranspose = 38,
    kGetRows = 39,
    kSetRows = 41,
    kRope = 45,
    kClamp = 47,
    kFill = 70,
    kFlashAttn = 71,
    kSsmConv = 73,
    kSsmScan = 74,
    kDeltaRule = 83,
    kUnary = 89,
    kCustom = 93,
    kGlu = 98,
};

enum Variant : int { kGeglu = 1, kSwiglu = 2, kRopePairs = 0, kRopeHalves = 2 };

enum Status : int { kAllocFailed = -2, kFailed = -1, kSuccess = 0, kAborted = 1 };
constexpr int kOutputFlag = 2, kComputeFlag = 16, kAcceleratorDevice = 3;
constexpr int kWeightsUsage = 1, kComputeUsage = 2;

struct Buffer;
struct Device;
// This stands for a function that we neither define nor call.
using Unused = void (*)();

struct Tensor {
    DataType type;
    Buffer* buffer;
    int64_t ne[4];
    size_t nb[4];
    Op op;
    int32_t op_params[16];
    int32_t flags;
    Tensor* src[10];
    Tensor* view_src;
    size_t view_offs;
    void* data;
    char name[64];
    void* extra;
    char padding[8];
};

struct Graph {
    int size, n_nodes, n_leafs;
    Tensor** nodes;
    void* unused[3];
    // This is indexed by a tensor's place in `keys`, a hash table with linear probing.
    int32_t* use_counts;
    size_t places;
    void* places_used;
    Tensor** keys;
    int order;
    uint64_t uid;
};

struct CustomParams {
    void (*fun)(Tensor* node, int thread, int threads, void* userdata);
    int n_tasks;
    void* userdata;
};

struct TypeTraits {
    const char* type_name;
    int64_t blck_size, blck_size_interleave;
    size_t type_size;
    bool is_quantized;
    void (*to_float)(const void* row, float* out, int64_t count);
    Unused from_float_ref;
};

struct BufferType {
    const char* (*get_name)(BufferType*);
    Buffer* (*alloc_buffer)(BufferType*, size_t size);
    Unused alloc_buffer_n;
    size_t (*get_alignment)(BufferType*);
    Unused sizes[3];
    bool (*is_host)(BufferType*);
    Device* device;
    void* context;
};

struct Buffer {
    void (*free_buffer)(Buffer*);
    Unused get_base_and_init_tensor[2];
    void (*memset_tensor)(Buffer*, Tensor*, uint8_t value, size_t offset, size_t size);
    void (*set_tensor)(Buffer*, Tensor*, const void* data, size_t offset, size_t size);
    Unused get_and_copy[4];
    void (*clear)(Buffer*, uint8_t value);
    Unused reset_and_batches[4];
    BufferType* buft;
    void* context;
    size_t size;
    int usage;
};

struct Backend {
    const uint8_t (*guid)[16];
    const char* (*get_name)(Backend*);
    void (*free)(Backend*);
    Unused transfers_and_plans[10];
    Status (*graph_compute)(Backend*, Graph*);
    Unused events_and_optimize[3];
    Device* device;
    void* context;
};

struct DeviceProps {
    const char *name, *description;
    size_t memory_free, memory_total;
    int type;
    const char* device_id;
    bool async, host_buffer, buffer_from_host_ptr, events, mmap_support;
};

struct Registry {
    int api_version;
    const char* (*get_name)(Registry*);
    size_t (*get_device_count)(Registry*);
    Device* (*get_device)(Registry*, size_t index);
    void* (*get_proc_address)(Registry*, const char* name);
    void* context;
};

struct Device {
    const char* (*get_name)(Device*);
    const char* (*get_description)(Device*);
    void (*get_memory)(Device*, size_t* free, size_t* total);
    int (*get_type)(Device*);
    void (*get_props)(Device*, DeviceProps*);
    Backend* (*init_backend)(Device*, const char* params);
    BufferType* (*get_buffer_type)(Device*);
    Unused host_buffers[2];
    bool (*supports_op)(Device*, const Tensor*);
    bool (*supports_buft)(Device*, BufferType*);
    Unused offload_and_events[4];
    Registry* reg;
    void* context;
};

using AbortCallback = bool (*)(void* data);
using SetThreads = void (*)(Backend*, int threads);
using SetAbortCallback = void (*)(Backend*, AbortCallback, void* data);
constexpr char kSetThreads[] = "ggml_backend_set_n_threads";
constexpr char kSetAbortCallback[] = "ggml_backend_set_abort_callback";

// These are the parts of the loaded ggml that we use. The caller passes them in, so the kernels are
// not linked with ggml.
struct Library {
    Device* cpu;
    Buffer* (*buffer_from_pointer)(void* memory, size_t size);
    const TypeTraits* (*type_traits)(DataType);
};

inline int64_t rows_of(const Tensor& tensor) { return tensor.ne[1] * tensor.ne[2] * tensor.ne[3]; }
inline int64_t elements_of(const Tensor& tensor) { return tensor.ne[0] * rows_of(tensor); }

inline size_t floats_apart(const Tensor& tensor, int axis) {
    return tensor.nb[axis] / sizeof(float);
}

inline bool is_view(const Tensor& node) {
    return node.op == kReshape || node.op == kView || node.op == kPermute || node.op == kTranspose;
}

inline const Tensor& base_of(const Tensor& tensor) {
    return tensor.view_src ? *tensor.view_src : tensor;
}

inline float float_param(const Tensor& tensor, int index) {
    float value;
    __builtin_memcpy(&value, &tensor.op_params[index], sizeof value);
    return value;
}

}  // namespace makeway::ggml
