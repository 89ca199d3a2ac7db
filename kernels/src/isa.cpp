// Chooses instruction sets at run time. This file is compiled for the oldest CPU.
#include "isa.h"

#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace makeway {

extern const Isa avx2, avx_vnni, avx512, avx512_vnni, neon;

namespace {

#if defined(MAKEWAY_EMULATE)

std::vector<const Isa*> detect() { return {&avx512_vnni, &avx512, &avx_vnni}; }

#elif defined(__x86_64__)

bool has_avx_vnni() {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax >> 4 & 1);
}

std::vector<const Isa*> detect() {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {};
    std::vector<const Isa*> found;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) {
        if (__builtin_cpu_supports("avx512vnni")) found.push_back(&avx512_vnni);
        found.push_back(&avx512);
    }
#ifdef MAKEWAY_HAS_AVX_VNNI
    if (has_avx_vnni()) found.push_back(&avx_vnni);
#endif
    found.push_back(&avx2);
    return found;
}

#else

std::vector<const Isa*> detect() {
#if defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) return {&neon};
#elif defined(__ARM_FEATURE_DOTPROD)  // Every Apple CPU has it.
    return {&neon};
#endif
    return {};
}

#endif

}  // namespace

const Isa* const* supported_isas() {
    static const auto isas = [] {
        auto found = detect();
        found.push_back(nullptr);
        return found;
    }();
    return isas.data();
}

// Zen 5, the first of AMD's CPUs with AVX-VNNI, reads one stream a tenth faster than two.
int memory_streams() {
#if defined(__x86_64__) && !defined(MAKEWAY_EMULATE)
    static const bool is_zen_5 = __builtin_cpu_is("amd") && has_avx_vnni();
    if (is_zen_5) return 1;
#endif
    return kMostStreams;
}

}  // namespace makeway
