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

/* Makes a group's folder that of the group above it. Returns false for the top one. */
static bool go_up(char *folder) {
    size_t length = strlen(folder);
    if (length < sizeof CGROUPS) return false;
    while (folder[--length] != '/') continue;
    folder[length] = 0;
    return true;
}

/* Returns the folder of the nearest group under v2 that counts this process's memory, or else the top one. */
static const char *own_group(void) {
    static char folder[PATH_SIZE];
    if (!folder[0]) {
        char text[TEXT_SIZE] = "\n";
        size_t size = read_file("/proc/self/cgroup", text + 1, sizeof text - 1);
        const char *path = find_text(text, size, "\n0::"); /* the last line, after any of v1 */
        text[size] = 0;
        append(folder, sizeof folder, CGROUPS);
        if (path && path[0] == '/' && path[1]) append(folder, sizeof folder, path);
        while (read_number(folder, "/memory.current", "") == NEVER && go_up(folder)) continue;
    }
    return folder;
}

/* Returns what a limit leaves, given that the cache of files can be dropped. */
static u64 left_by(u64 limit, u64 used, u64 cached) {
    if (used == NEVER) return NEVER;
    if (cached < used) used -= cached;
    return used < limit ? limit - used : 0;
}

/* Returns how much more the container could use before something in it is killed. */
u64 free_memory(void) {
    u64 kilobytes = read_number("/proc", "/meminfo", "MemAvailable:");
    if (kilobytes == NEVER) kilobytes = read_number("/proc", "/meminfo", "MemFree:");
    u64 available = kilobytes == NEVER ? MEMORY_IF_UNKNOWN : kilobytes << 10, limit, left;
    char folder[PATH_SIZE] = "";
    append(folder, sizeof folder, own_group());
    do { /* the limit may be on any group above, as where a container runs systemd */
        if ((limit = read_number(folder, "/memory.max", "")) == NEVER) continue;
        left = left_by(limit, read_number(folder, "/memory.current", ""),
                       read_number(folder, "/memory.stat", "inactive_file "));
        available = MIN(available, left);
    } while (go_up(folder));
    limit = read_number(CGROUPS, "/memory/memory.stat", "hierarchical_memory_limit ");
    if (limit == NEVER) return available;
    left = left_by(limit, read_number(CGROUPS, "/memory/memory.usage_in_bytes", ""),
                   read_number(CGROUPS, "/memory/memory.stat", "total_inactive_file "));
    return MIN(available, left);
}

u64 count_oom_kills(void) {
    u64 count = read_number(own_group(), "/memory.events", "oom_kill ");
    return count != NEVER ? count : read_number(CGROUPS, "/memory/memory.oom_control", "oom_kill ");
}
