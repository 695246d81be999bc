/* How a later exec reaches this runner after a break, and how this one reaches an earlier one.
 *
 * The socket is abstract, so it is no file, but anyone who shares the network namespace can connect to it or
 * take its name. So each end proves that it has the run's key, without sending it:
 *
 *   caller: its nonce     listener: its nonce, and a proof of both     caller: its own proof of both
 */
#include "runner.h"

enum { NONCE_SIZE = 16, MOST_CALLERS = 4, SIGN_IN_MS = 3000, RELAY_SIZE = 128 << 10 };
enum role { CALLER = 'c', LISTENER = 'l' };

struct socket_address {
    u16 family;
    char name[1 + ADDRESS_SIZE];
};

struct challenge {
    u8 nonce[NONCE_SIZE];
    u64 proof;
};

static struct caller {
    int fd;
    bool challenged;
    u64 expected;
} callers[MOST_CALLERS];
static size_t next_caller;
static int listener = -1;
static u8 own_key[KEY_SIZE];

static u64 rotate(u64 value, int bits) {
    return value << bits | value >> (64 - bits);
}

static void mix(u64 v[4], int rounds) {
    while (rounds--) {
        v[0] += v[1], v[1] = rotate(v[1], 13) ^ v[0], v[0] = rotate(v[0], 32);
        v[2] += v[3], v[3] = rotate(v[3], 16) ^ v[2];
        v[0] += v[3], v[3] = rotate(v[3], 21) ^ v[0];
        v[2] += v[1], v[1] = rotate(v[1], 17) ^ v[2], v[2] = rotate(v[2], 32);
    }
}

/* Computes SipHash-2-4. */
u64 siphash(const u8 key[KEY_SIZE], const u8 *data, size_t size) {
    u64 k[2];
    memcpy(k, key, sizeof k);
    u64 v[4] = {k[0] ^ 0x736f6d6570736575, k[1] ^ 0x646f72616e646f6d, k[0] ^ 0x6c7967656e657261,
                k[1] ^ 0x7465646279746573};
    for (size_t at = 0; at <= size; at += 8) {
        u64 word = size - at < 8 ? (u64)size << 56 : 0;
        memcpy(&word, data + at, MIN(size - at, (size_t)8));
        v[3] ^= word;
        mix(v, 2);
        v[0] ^= word;
    }
    v[2] ^= 0xff;
    mix(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static u64 prove(const u8 *key, enum role role, const u8 *callers_nonce, const u8 *listeners_nonce) {
    u8 text[1 + 2 * NONCE_SIZE] = {(u8)role};
    memcpy(text + 1, callers_nonce, NONCE_SIZE);
    memcpy(text + 1 + NONCE_SIZE, listeners_nonce, NONCE_SIZE);
    return siphash(key, text, sizeof text);
}

static bool make_nonce(u8 *nonce) {
    if (SYS(getrandom, nonce, NONCE_SIZE, 0) == NONCE_SIZE) return true;
    int fd = open_file("/dev/urandom", O_RDONLY); /* before Linux 3.17 */
    bool made = SYS(read, fd, nonce, NONCE_SIZE) == NONCE_SIZE;
    close_file(&fd);
    return made;
}

static int open_socket(const char *name, bool listening) {
    struct socket_address address = {AF_UNIX, {0}};
    if (!append(address.name + 1, ADDRESS_SIZE, name)) return -ENAMETOOLONG;
    size_t size = sizeof address.family + 1 + strlen(name);
    int fd = (int)SYS(socket, AF_UNIX, SOCK_STREAM | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return fd;
    long result = listening ? SYS(bind, fd, &address, size) : SYS(connect, fd, &address, size);
    if (listening && result == 0) result = SYS(listen, fd, MOST_CHANNELS);
    if (result == 0) return fd;
    close_file(&fd);
    return (int)result;
}

int listen_at(const char *address) {
    return open_socket(address, true);
}

int connect_to(const char *address) {
    return open_socket(address, false);
}

/* Says whether the peer is in this PID namespace: one outside it has no number here. */
bool peer_is_near(int fd, struct peer_credentials *peer) {
    u32 size = sizeof *peer;
    return SYS(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, peer, &size) == 0 && peer->pid > 0;
}

bool peers_listen(const u8 key[KEY_SIZE], const char *address) {
    if (listener >= 0 || (listener = listen_at(address)) < 0) return false;
    memcpy(own_key, key, KEY_SIZE);
    for (size_t at = 0; at < MOST_CALLERS; at++) callers[at].fd = -1;
    return true;
}

void peers_close(void) {
    for (size_t at = 0; listener >= 0 && at < MOST_CALLERS; at++) close_file(&callers[at].fd);
    close_file(&listener);
}

/* Each message is one small write, so it arrives whole. */
static void on_caller(void *context) {
    struct caller *caller = context;
    u8 heard[NONCE_SIZE];
    struct challenge challenge;
    if (caller->fd < 0) return;
    long count = SYS(read, caller->fd, heard, caller->challenged ? sizeof(u64) : sizeof heard);
    if (must_wait(count)) return;
    if (!caller->challenged && count == NONCE_SIZE && make_nonce(challenge.nonce)) {
        challenge.proof = prove(own_key, LISTENER, heard, challenge.nonce);
        caller->expected = prove(own_key, CALLER, heard, challenge.nonce);
        caller->challenged = true;
        if (SYS(write, caller->fd, &challenge, sizeof challenge) == sizeof challenge) return;
    } else if (caller->challenged && count == sizeof(u64) && !memcmp(heard, &caller->expected, sizeof(u64))) {
        link_open(caller->fd, caller->fd);
        caller->fd = -1;
        send_ready();
    }
    close_file(&caller->fd);
}

/* A new caller takes the place of the oldest, so silent ones can't keep the supervisor out. */
static void on_call(void *unused) {
    (void)unused;
    struct peer_credentials peer;
    int fd = (int)SYS(accept4, listener, 0, 0, O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || !peer_is_near(fd, &peer)) {
        close_file(&fd);
        return;
    }
    struct caller *caller = &callers[next_caller++ % MOST_CALLERS];
    close_file(&caller->fd);
    *caller = (struct caller){.fd = fd};
}

void peers_step(void) {
    if (listener < 0) return;
    for (size_t at = 0; at < MOST_CALLERS; at++) watch(callers[at].fd, POLLIN, on_caller, &callers[at]);
    watch(listener, POLLIN, on_call, NULL);
}

/* Returns a socket to the runner at that address. -ECONNREFUSED and -EACCES mean that it is not there. */
int peers_sign_in(const u8 key[KEY_SIZE], const char *address) {
    struct peer_credentials peer;
    struct challenge challenge;
    u8 nonce[NONCE_SIZE];
    int fd = connect_to(address), error = -ETIMEDOUT;
    if (fd < 0) return fd;
    if (!peer_is_near(fd, &peer)) {
        error = -EACCES;
    } else if (make_nonce(nonce) && write_all(fd, nonce, sizeof nonce)) {
        bool answered = wait_for(fd, POLLIN, SIGN_IN_MS / 3);
        if (!answered)
            SYS(kill, peer.pid, SIGCONT); /* SIGSTOP is the one signal besides KILL that reaches it */
        if (wait_for(fd, POLLIN, SIGN_IN_MS) &&
            SYS(read, fd, &challenge, sizeof challenge) == sizeof challenge) {
            u64 proof = prove(key, CALLER, nonce, challenge.nonce);
            if (challenge.proof != prove(key, LISTENER, nonce, challenge.nonce))
                error = -EACCES;
            else if (write_all(fd, &proof, sizeof proof))
                return fd;
        }
    }
    close_file(&fd);
    return error;
}

/* Copies bytes both ways between this exec's streams and the peer, until either end leaves. */
_Noreturn void peers_relay(int peer) {
    static u8 data[2][RELAY_SIZE];
    struct {
        int from, to;
        size_t start, end;
    } ways[2] = {{0, peer, 0, 0}, {peer, 1, 0, 0}};
    for (;;) {
        struct pollfd wanted[3] = {[2] = {peer, 0, 0}};
        for (int way = 0; way < 2; way++) {
            bool holding = ways[way].start < ways[way].end;
            wanted[way] =
                (struct pollfd){holding ? ways[way].to : ways[way].from, holding ? POLLOUT : POLLIN, 0};
        }
        SYS(ppoll, wanted, 3, 0);
        if (wanted[2].revents) leave(0); /* the runner has ended, or has a newer link */
        for (int way = 0; way < 2; way++) {
            if (!wanted[way].revents) continue;
            size_t held = ways[way].end - ways[way].start;
            long count = held ? SYS(write, ways[way].to, data[way] + ways[way].start, held)
                              : SYS(read, ways[way].from, data[way], RELAY_SIZE);
            if (must_wait(count)) continue;
            if (count <= 0) leave(0);
            if (held)
                ways[way].start += (size_t)count;
            else
                ways[way].start = 0, ways[way].end = (size_t)count;
        }
    }
}
