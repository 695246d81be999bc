/* Reads what the container's control group says about its memory, under cgroups v2 or v1. */
#include "runner.h"

#define CGROUPS "/sys/fs/cgroup"

enum { TEXT_SIZE = 4096, MEMORY_IF_UNKNOWN = 64 << 20 };

/* Returns the number after `key` in a file, or NEVER if there is none, as for a limit of "max". */
static u64 read_number(const char *folder, const char *name, const char *key) {
    char path[PATH_SIZE] = "", text[TEXT_SIZE];
    append(path, sizeof path, folder);
    append(path, sizeof path, name);
    const char *value = find_text(text, read_file(path, text, sizeof text), key);
    while (value && *value == ' ') value++;
    return value && *value >= '0' && *value <= '9' ? parse_number(value) : NEVER;
}

/* Returns the folder of this process's group under v2. Without a cgroup namespace it is not the top one. */
static const char *own_group(void) {
    static char folder[PATH_SIZE];
    if (!folder[0]) {
        char text[TEXT_SIZE];
        size_t size = read_file("/proc/self/cgroup", text, sizeof text);
        append(folder, sizeof folder, CGROUPS);
        if (starts_with(text, "0::")) {
            text[size - 1] = 0;
            append(folder, sizeof folder, text + 3);
        }
        if (read_number(folder, "/memory.current", "") == NEVER) folder[sizeof CGROUPS - 1] = 0;
    }
    return folder;
}

/* Returns how much more the container could use before something in it is killed. */
u64 free_memory(void) {
    u64 kilobytes = read_number("/proc", "/meminfo", "MemAvailable:");
    if (kilobytes == NEVER) kilobytes = read_number("/proc", "/meminfo", "MemFree:");
    u64 available = kilobytes == NEVER ? MEMORY_IF_UNKNOWN : kilobytes << 10;
    u64 limit = read_number(own_group(), "/memory.max", ""), used, cached;
    if (limit != NEVER) {
        used = read_number(own_group(), "/memory.current", "");
        cached = read_number(own_group(), "/memory.stat", "inactive_file ");
    } else {
        limit = read_number(CGROUPS, "/memory/memory.stat", "hierarchical_memory_limit ");
        used = read_number(CGROUPS, "/memory/memory.usage_in_bytes", "");
        cached = read_number(CGROUPS, "/memory/memory.stat", "total_inactive_file ");
    }
    if (limit == NEVER || used == NEVER) return available;
    if (cached < used) used -= cached;
    return used < limit ? MIN(available, limit - used) : 0;
}

u64 count_oom_kills(void) {
    u64 count = read_number(own_group(), "/memory.events", "oom_kill ");
    return count != NEVER ? count : read_number(CGROUPS, "/memory/memory.oom_control", "oom_kill ");
}
