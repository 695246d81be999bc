/* Small helpers for time, memory, files and text. */
#include "runner.h"

enum { WRITE_MS = 30000 };

u64 clock_ms(void) {
    struct kernel_time time = {0};
    SYS(clock_gettime, BOOT_CLOCK, &time);
    return (u64)time.seconds * 1000 + (u32)time.nanoseconds / 1000000;
}

_Noreturn void leave(int status) {
    for (;;) SYS(exit_group, status);
}

/* Returns zeroed memory that costs nothing until it is touched, or NULL. */
void *allocate(size_t size) {
    long address = SYS(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return (unsigned long)address > -4096UL ? NULL : (void *)address;
}

void deallocate(void *memory, size_t size) {
    if (memory) SYS(munmap, memory, size);
}

void discard_pages(void *memory, size_t size) {
    SYS(madvise, memory, size, MADV_DONTNEED);
}

int open_file(const char *path, int flags) {
    return (int)SYS(openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY, 0600);
}

void close_file(int *fd) {
    if (*fd >= 0) SYS(close, *fd);
    *fd = -1;
}

void set_nonblocking(int fd) {
    SYS(fcntl, fd, F_SETFL, SYS(fcntl, fd, F_GETFL) | O_NONBLOCK);
}

bool must_wait(long result) {
    return result == -EAGAIN || result == -EINTR;
}

bool wait_for(int fd, short events, int milliseconds) {
    struct pollfd wanted = {fd, events, 0};
    struct kernel_time time = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    return SYS(ppoll, &wanted, 1, &time) > 0;
}

bool write_all(int fd, const void *data, size_t size) {
    for (const u8 *rest = data; size;) {
        long written = SYS(write, fd, rest, size);
        if (must_wait(written) && wait_for(fd, POLLOUT, WRITE_MS)) continue;
        if (written <= 0) return false;
        rest += written, size -= (size_t)written;
    }
    return true;
}

/* Reads as much of a file as fits and ends it with a NUL. One that can't be read is empty. */
size_t read_file(const char *path, char *text, size_t capacity) {
    int fd = open_file(path, O_RDONLY);
    size_t size = 0;
    for (long count; fd >= 0 && (count = SYS(read, fd, text + size, capacity - 1 - size)) > 0;)
        size += (size_t)count;
    close_file(&fd);
    text[size] = 0;
    return size;
}

/* Returns the place just after the first match, or NULL. */
const char *find_text(const char *text, size_t size, const char *wanted) {
    size_t length = strlen(wanted);
    for (size_t at = 0; at + length <= size; at++)
        if (!memcmp(text + at, wanted, length)) return text + at + length;
    return NULL;
}

bool starts_with(const char *text, const char *prefix) {
    while (*prefix && *text == *prefix) text++, prefix++;
    return !*prefix;
}

/* Adds all of `more` to the text, or none of it if that would not fit. */
bool append(char *text, size_t capacity, const char *more) {
    size_t length = strlen(text), added = strlen(more);
    if (length + added >= capacity) return false;
    memcpy(text + length, more, added + 1);
    return true;
}

void append_number(char *text, size_t capacity, u32 number) {
    char digits[11] = {0}, *first = digits + 10;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    append(text, capacity, first);
}

/* Reads the digits that follow any spaces. */
u64 parse_number(const char *text) {
    u64 number = 0;
    while (*text == ' ') text++;
    for (; *text >= '0' && *text <= '9'; text++) number = number * 10 + (u64)(*text - '0');
    return number;
}
