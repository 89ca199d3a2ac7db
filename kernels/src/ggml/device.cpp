// Offers the kernels to ggml as a device, and defines the library's C interface.
//
// The device is never registered. A model that is loaded with it runs on it, as it would on a GPU,
// and other models in the process are untouched.
#include <cstring>
#include <memory>

#include "ggml/executor.h"
#include "ggml/memory.h"
#include "ggml/nodes.h"

namespace makeway::ggml {
namespace {

constexpr char kName[] = "makeway";
constexpr uint8_t kGuid[16] = "makeway kernels";

struct OurDevice : Device {
    OurDevice(const Isa& isa, const Library& library);

    Setup setup;
    BufferType memory;
    Registry registry = {};
};

struct OurBackend : Backend {
    int threads = 1;
    Abort abort;
    std::unique_ptr<Executor> executor;
};

OurDevice& ours(Device* device) { return *static_cast<OurDevice*>(device); }
OurBackend& ours(Backend* backend) { return *static_cast<OurBackend*>(backend); }
Device* cpu_of(Device* device) { return ours(device).setup.library.cpu; }

Status compute(Backend* backend, Graph* graph) try {
    OurBackend& self = ours(backend);
    if (!self.executor || self.executor->most_threads() < self.threads) {
        self.executor = std::make_unique<Executor>(ours(self.device).setup, self.threads);
    }
    return self.executor->compute(*graph, self.threads, self.abort);
} catch (const std::exception&) {  // Allocating memory or starting a thread failed.
    return kAllocFailed;
}

Backend* make_backend(Device* device, const char*) {
    auto* backend = new OurBackend();
    backend->guid = &kGuid;
    backend->get_name = [](Backend*) { return kName; };
    backend->free = [](Backend* self) { delete &ours(self); };
    backend->graph_compute = compute;
    backend->device = device;
    backend->threads = ours(device).setup.threads;
    return backend;
}

// We take every node, so that a graph is never split. llama.cpp also calls this before it loads a
// weight, with an empty buffer. We refuse weights that we can't multiply, so that llama.cpp packs
// them in its own way.
bool takes(Device* device, const Tensor* node) {
    if (node->op == kMulMat || node->op == kMulMatId) {
        const Buffer* buffer = node->src[0]->buffer;
        if (buffer && buffer->buft == &ours(device).memory && !buffer->size)
            return is_matmul(*node) || is_float_matmul(*node);
    }
    return cpu_of(device)->supports_op(cpu_of(device), node);
}

void* find_function(Registry*, const char* name) {
    const SetThreads set_threads = [](Backend* backend, int threads) {
        ours(backend).threads = threads;
    };
    const SetAbortCallback set_abort = [](Backend* backend, AbortCallback callback, void* data) {
        ours(backend).abort = {callback, data};
    };
    if (!std::strcmp(name, kSetThreads)) return reinterpret_cast<void*>(set_threads);
    if (!std::strcmp(name, kSetAbortCallback)) return reinterpret_cast<void*>(set_abort);
    return nullptr;
}

OurDevice::OurDevice(const Isa& isa, const Library& library)
    : Device(), setup{isa, library, &memory}, memory(make_buffer_type(this, &setup.library)) {
    get_name = [](Device*) { return kName; };
    get_description = [](Device* self) { return ours(self).setup.isa.name; };
    get_memory = [](Device* self, size_t* free, size_t* total) {
        cpu_of(self)->get_memory(cpu_of(self), free, total);
    };
    get_type = [](Device*) { return kAcceleratorDevice; };
    get_props = [](Device* self, DeviceProps* props) {
        cpu_of(self)->get_props(cpu_of(self), props);
        props->name = kName, props->description = self->get_description(self);
        props->type = kAcceleratorDevice;
        // Weights are packed in place, which a mapped file doesn't allow.
        props->buffer_from_host_ptr = props->mmap_support = false;
    };
    init_backend = make_backend;
    get_buffer_type = [](Device* self) { return &ours(self).memory; };
    supports_op = takes;
    supports_buft = [](Device* self, BufferType* type) {
        return cpu_of(self)->supports_buft(cpu_of(self), type);
    };
    reg = &registry;

    registry.api_version = kApiVersion;
    registry.get_name = [](Registry*) { return kName; };
    registry.get_device_count = [](Registry*) { return size_t(1); };
    registry.get_device = [](Registry* self, size_t) {
        return static_cast<Device*>(self->context);
    };
    registry.get_proc_address = find_function;
    registry.context = static_cast<Device*>(this);
}

}  // namespace

#ifdef _WIN32
#define MAKEWAY_EXPORT extern "C" __declspec(dllexport)
#else
#define MAKEWAY_EXPORT extern "C" __attribute__((visibility("default")))
#endif

// Names the instruction sets that this CPU can run, best first. Past the last, it returns null.
MAKEWAY_EXPORT const char* makeway_isa_name(int index) {
    const Isa* isa = supported_isas()[index];
    return isa ? isa->name : nullptr;
}

// Returns a new device, which lasts as long as the process.
MAKEWAY_EXPORT Device* makeway_device(int isa, const Library* library) {
    return new OurDevice(*supported_isas()[isa], *library);
}

// Sets the threads and the gate of a device whose user sets neither threads nor an abort callback,
// such as an image encoder. Call this before the device is used.
MAKEWAY_EXPORT void makeway_gate(Device* device, int threads, const bool* closed, bool (*wait)()) {
    ours(device).setup.threads = threads;
    ours(device).setup.gate = {closed, wait};
}

// For benchmarks: from now on, adds up the time of each `Kind` of node in `seconds`. Null stops
// that.
MAKEWAY_EXPORT void makeway_profile(Device* device, double* seconds) {
    ours(device).setup.seconds = seconds;
}

// For benchmarks: keeps one core at its peak for a moment. Returns the multiply-adds that it did.
MAKEWAY_EXPORT double makeway_peak(Device* device, bool floats, int rounds) {
    const Isa& isa = ours(device).setup.isa;
    return (floats ? isa.peak_floats : isa.peak_integers)(rounds);
}

// For benchmarks: reads memory as fast as one core can.
MAKEWAY_EXPORT void makeway_read(Device* device, const char* data, size_t bytes, int streams) {
    ours(device).setup.isa.peak_reading(data, bytes, streams);
}

}  // namespace makeway::ggml
