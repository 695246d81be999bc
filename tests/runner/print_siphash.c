/* Prints the hashes of SipHash's test vectors: the key is the bytes 0 to 15, and message N the bytes 0 to N-1. */
#include "runner.h"

int printf(const char *format, ...);

int main(void) {
    u8 bytes[64];
    for (u8 at = 0; at < sizeof bytes; at++) bytes[at] = at;
    for (size_t size = 0; size < sizeof bytes; size++)
        printf("%016llx\n", (unsigned long long)siphash(bytes, bytes, size));
    return 0;
}
