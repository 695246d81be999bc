/* Passes a netlink request to the kernel. The supervisor writes it, and reads the replies. */
#include "runner.h"

enum { AF_NETLINK = 16, SOCK_RAW = 3, MESSAGE_ERROR = 2, LARGEST_REQUEST = 65536, LARGEST_REPLY = 32768 };

struct message {
    u32 size;
    u16 type, flags;
    u32 sequence, sender;
    int error; /* of an acknowledgement */
};

static int hex_digit(char digit) {
    return digit >= '0' && digit <= '9' ? digit - '0' : digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

static int first_error(const u8 *replies, size_t size) {
    struct message message;
    for (size_t at = 0; at + sizeof message <= size; at += (message.size + 3) & ~3U) {
        memcpy(&message, replies + at, sizeof message);
        if (message.type == MESSAGE_ERROR && message.error) return -message.error;
        if (!message.size) break;
    }
    return 0;
}

/* Copies the replies to stdout, and returns the error number of the first failure, or 0. */
int netlink_exchange(int protocol, const char *hex) {
    static u8 request[LARGEST_REQUEST], replies[LARGEST_REPLY];
    size_t size = 0;
    for (; *hex; hex += 2) {
        int high = hex_digit(hex[0]), low = hex_digit(hex[1]);
        if (high < 0 || low < 0 || size == sizeof request) return EINVAL;
        request[size++] = (u8)(high << 4 | low);
    }
    long fd = SYS(socket, AF_NETLINK, SOCK_RAW | O_NONBLOCK, protocol);
    long count = fd < 0 ? fd : SYS(write, fd, request, size);
    if (count < 0) return (int)-count;

    /* The kernel has answered by the time the write returns. No answer at all is no success. */
    int error = ENODATA;
    while ((count = SYS(read, fd, replies, sizeof replies)) > 0) {
        if ((error = first_error(replies, (size_t)count))) return error;
        if (!write_all(1, replies, (size_t)count)) return EIO;
    }
    return count == -EAGAIN ? error : (int)-count;
}
