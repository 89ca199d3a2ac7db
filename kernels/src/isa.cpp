// Chooses instruction sets at run time. This file is compiled for the oldest CPU.
#include "isa.h"

#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#ifdef MAKEWAY_HAS_AMX
#include <sys/syscall.h>
#include <unistd.h>
#endif
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace makeway {

extern const Isa avx2, avx_vnni, avx512, avx512_vnni, neon;
extern const Multiplier amx;

namespace {

#ifdef MAKEWAY_HAS_AMX
const Isa* with_amx() {
    static Isa isa = avx512_vnni;
    isa.name = "amx", isa.many = &amx;
    return &isa;
}
#endif

#if defined(MAKEWAY_EMULATE)

std::vector<const Isa*> detect() { return {with_amx(), &avx512_vnni, &avx512, &avx_vnni}; }

#elif defined(__x86_64__)

#ifdef MAKEWAY_HAS_AVX_VNNI
bool has_avx_vnni() {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax >> 4 & 1);
}
#endif

#ifdef MAKEWAY_HAS_AMX
// Linux lets a process use the tiles only once it has asked, because they make signals' frames
// larger.
bool may_use_amx() {
    constexpr int kRequestPermission = 0x1023, kTileData = 18;
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx >> 22 & 1) &&
           __builtin_cpu_supports("avx512bf16") &&
           !syscall(SYS_arch_prctl, kRequestPermission, kTileData);
}
#endif

std::vector<const Isa*> detect() {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {};
    std::vector<const Isa*> found;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) {
#ifdef MAKEWAY_HAS_AMX
        if (may_use_amx()) found.push_back(with_amx());
#endif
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

}  // namespace makeway
