/* Stands in for a C library: the entry point, and the functions that a compiler expects to find. */
#include "runner.h"

int main(int count, char **arguments);

__attribute__((used)) static _Noreturn void enter(long *stack) {
    leave(main((int)stack[0], (char **)(stack + 1)));
}

#if defined(__x86_64__)
__asm__(".text\n.global _start\n_start: xor %ebp, %ebp\nmov %rsp, %rdi\nand $-16, %rsp\ncall enter");
#elif defined(__aarch64__)
__asm__(".text\n.global _start\n_start: mov x29, #0\nmov x0, sp\nbl enter");
#elif defined(__arm__)
__asm__(
    ".text\n.arm\n.global _start\n.type _start, %function\n"
    "_start: mov r0, sp\nbic r1, r0, #7\nmov sp, r1\nbl enter");
#endif

/* Copies forwards, which memmove relies on. */
void *memcpy(void *to, const void *from, size_t size) {
    typedef struct __attribute__((packed, may_alias)) {
        size_t value;
    } word;
    u8 *target = to;
    const u8 *source = from;
    for (; size >= sizeof(word); size -= sizeof(word), target += sizeof(word), source += sizeof(word))
        ((word *)target)->value = ((const word *)source)->value;
    while (size--) *target++ = *source++;
    return to;
}

void *memmove(void *to, const void *from, size_t size) {
    if ((uintptr_t)to <= (uintptr_t)from) return memcpy(to, from, size);
    while (size--) ((u8 *)to)[size] = ((const u8 *)from)[size];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    while (size--) ((u8 *)to)[size] = (u8)byte;
    return to;
}

int memcmp(const void *one, const void *other, size_t size) {
    for (const u8 *a = one, *b = other; size--; a++, b++)
        if (*a != *b) return *a - *b;
    return 0;
}

size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}
