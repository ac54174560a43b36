// Emulated device memory, limited by `EMULATED_GPU_MEGABYTES`.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <unordered_map>

#include "emulator.h"

namespace emulator {
namespace {

constexpr size_t ADDRESS_SPACE = size_t(1) << 42, ALIGNMENT = 16;
// This pattern is NaN as a float. As an index it is out of range, and distinct from `NONE`.
constexpr uint32_t POISON = 0x7fedcba9;
constexpr int UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Allocation {
    uint32_t *first_page, *end;
    size_t bytes;
};

char* const arena = static_cast<char*>(mmap(nullptr, ADDRESS_SPACE, PROT_NONE, UNBACKED, -1, 0));
auto& allocations = *new std::unordered_map<void*, Allocation>;
size_t used_addresses, used_bytes;

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

}

bool is_on_device(const void* address) { return address >= arena && address < arena + ADDRESS_SPACE; }

void* allocate(size_t bytes) {
    static const char* limit = getenv("EMULATED_GPU_MEGABYTES");
    if (limit && used_bytes + bytes > size_t(atol(limit)) << 20) return nullptr;
    size_t page = getpagesize(), mapped = round_up(bytes, page);
    char* first_page = arena + used_addresses + page;
    used_addresses += page + mapped, used_bytes += bytes;
    require(mmap(first_page, mapped, PROT_READ | PROT_WRITE, UNBACKED | MAP_FIXED | MAP_POPULATE, -1, 0) != MAP_FAILED,
            "mmap failed: out of host memory");
    char* address = first_page + mapped - round_up(bytes, ALIGNMENT);
    Allocation& allocation = allocations[address];
    allocation = {reinterpret_cast<uint32_t*>(first_page), reinterpret_cast<uint32_t*>(first_page + mapped), bytes};
    std::fill(allocation.first_page, allocation.end, POISON);
    return address;
}

void release(void* address) {
    auto entry = allocations.extract(address);
    require(!entry.empty(), "invalid free: address is not an allocation");
    auto [first_page, end, bytes] = entry.mapped();
    auto is_untouched = [](uint32_t word) { return word == POISON; };
    uint32_t* first = static_cast<uint32_t*>(address);
    require(std::all_of(first_page, first, is_untouched) && std::all_of(first + (bytes + 3) / 4, end, is_untouched),
            "out-of-bounds write next to a buffer");
    mmap(first_page, (end - first_page) * sizeof *end, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0);
    used_bytes -= bytes;
}

}
