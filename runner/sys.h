/* Linux's system calls, made directly, since the runner has no C library. Each returns -errno on failure. */
#pragma once

#include <asm/ioctls.h>
#include <asm/signal.h>
#include <asm/statfs.h>
#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/poll.h>
#include <linux/prctl.h>
#include <linux/wait.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#elif defined(__arm__)
    register long r7 __asm__("r7") = number, r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
    register long r3 __asm__("r3") = d, r4 __asm__("r4") = e, r5 __asm__("r5") = f;
    __asm__ volatile("svc 0" : "+r"(r0) : "r"(r7), "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5) : "memory");
    return r0;
#endif
}

/* SYS(read, fd, data, size). Arguments that are left out are zero. */
#define SYS(...) SYS_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define SYS_PADDED(name, a, b, c, d, e, f, ...) \
    system_call(__NR_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

#if defined(__arm__)
#define __NR_mmap __NR_mmap2
#undef __NR_geteuid
#define __NR_geteuid __NR_geteuid32
typedef struct statfs64 filesystem_info;
#define FILESYSTEM_OF(fd, info) SYS(fstatfs64, fd, sizeof *(info), info)
#else
typedef struct statfs filesystem_info;
#define FILESYSTEM_OF(fd, info) SYS(fstatfs, fd, info)
#endif

/* The kernel's headers leave these to the C library. They are the same on all three processors. */
enum { AF_UNIX = 1, SOCK_STREAM = 1, SOL_SOCKET = 1, SO_ERROR = 4, SO_LINGER = 13, SO_PEERCRED = 17 };
enum { IPPROTO_TCP = 6, TCP_NODELAY = 1, SHUT_WR = 1, SEEK_SET = 0, SEEK_END = 2, BOOT_CLOCK = 7 };
enum { TMPFS_MAGIC = 0x01021994, TERMINAL_UTF8 = 0x4000, SIGNAL_COUNT = 64, MFD_CLOEXEC = 1 };

struct peer_credentials {
    int pid;
    u32 uid, gid;
};

struct kernel_time {
    long seconds, nanoseconds;
};

struct kernel_piece {
    const void *data;
    size_t size;
};

/* start.c has these, or the C library does in a build for the sanitizers. */
void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
int memcmp(const void *one, const void *other, size_t size);
size_t strlen(const char *text);
