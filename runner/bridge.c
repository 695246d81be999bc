/* The bridge's client, which a program in the target starts as its MCP server on stdio.
 *
 * Each line of stdin becomes a numbered message. It is kept until it is answered, and sent again after a
 * break, so a break only delays it. The supervisor knows by the number not to make a call twice.
 */
#include "runner.h"

/* Of a longer line only this much is sent, which is enough for the supervisor to refuse it. */
enum { LONGEST_LINE = (1 << 20) + 64, ID_SIZE = 12, MOST_PENDING = 128, BUSY_MS = 100 };

struct message {
    struct message *next;
    size_t size;
    u8 frame[];
};

static struct message *oldest, *unsent;
static size_t pending, sent, line_size;
static u8 line[LONGEST_LINE];
static struct frame_reader answers;
static u64 number;

static void add_message(void) {
    size_t size = HEADER_SIZE + ID_SIZE + line_size;
    struct message *message = allocate(sizeof *message + size), **last = &oldest;
    if (!message) leave(1);
    number++;
    u32 head[] = {frame_header(MESSAGE, size - HEADER_SIZE), (u32)number, (u32)(number >> 32),
                  (u32)SYS(getpid)};
    message->size = size;
    memcpy(message->frame, head, sizeof head);
    memcpy(message->frame + sizeof head, line, line_size);
    while (*last) last = &(*last)->next;
    *last = message;
    if (!unsent) unsent = message;
    pending++, line_size = 0;
}

/* Returns false once stdin has ended. */
static bool read_lines(void) {
    u8 data[4096];
    long count = SYS(read, 0, data, sizeof data);
    if (must_wait(count)) return true;
    for (long at = 0; at < count; at++) {
        if (data[at] == '\n')
            add_message();
        else if (line_size < sizeof line)
            line[line_size++] = data[at];
    }
    if (count <= 0 && line_size) add_message();
    return count > 0;
}

/* An answer with no text is for a message that is owed none. */
static void take_answer(struct cursor payload) {
    u8 id[ID_SIZE];
    if (!take(&payload, id, sizeof id)) return;
    for (struct message **place = &oldest; *place != unsent; place = &(*place)->next) {
        struct message *message = *place;
        if (memcmp(message->frame + HEADER_SIZE, id, sizeof id)) continue;
        if (payload.left && !(write_all(1, payload.at, payload.left) && write_all(1, "\n", 1))) leave(1);
        *place = message->next;
        deallocate(message, sizeof *message + message->size);
        pending--;
        return;
    }
}

/* Returns false if the connection has ended. */
static bool exchange(int fd) {
    if (unsent) {
        long written = SYS(write, fd, unsent->frame + sent, unsent->size - sent);
        if (written > 0 && (sent += (size_t)written) == unsent->size) unsent = unsent->next, sent = 0;
    }
    long count = frames_read(&answers, fd);
    u8 type;
    struct cursor payload;
    enum frame_result result;
    while ((result = frames_next(&answers, &type, &payload)) == FRAME_WHOLE) take_answer(payload);
    return result != FRAME_BAD && (count > 0 || must_wait(count));
}

static int give_up(const char *why) {
    write_all(2, why, strlen(why));
    return 1;
}

int bridge_client(const char *address, int runner_pid) {
    u64 broken_pipe = 1ULL << (SIGPIPE - 1);
    bool reading = true;
    int fd = -1;
    SYS(rt_sigprocmask, SIG_BLOCK, &broken_pipe, 0, sizeof broken_pipe);
    number = now * 1000000; /* a process id is used again, but hardly within a millisecond */
    while (reading || pending) {
        if (fd < 0) {
            struct peer_credentials peer;
            if ((fd = connect_to(address)) == -EAGAIN) {
                wait_for(-1, 0, BUSY_MS);
                continue;
            }
            if (fd < 0 || !peer_is_near(fd, &peer) || peer.pid != runner_pid)
                return give_up("runwatch: the bridge's run has ended, or is in another container\n");
            u32 user = (u32)SYS(geteuid);
            if (user && user != peer.uid)
                return give_up("runwatch: the bridge serves only its run's user and root\n");
            unsent = oldest;
            sent = answers.start = answers.end = 0;
        }
        struct pollfd wanted[] = {{reading && pending < MOST_PENDING ? 0 : -1, POLLIN, 0},
                                  {fd, (short)(POLLIN | (unsent ? POLLOUT : 0)), 0}};
        SYS(ppoll, wanted, 2, 0);
        if (wanted[0].revents) reading = read_lines();
        if (wanted[1].revents && !exchange(fd)) {
            close_file(&fd);
            wait_for(-1, 0, BUSY_MS); /* or a runner that turns it away would be asked without a pause */
        }
    }
    return 0;
}
