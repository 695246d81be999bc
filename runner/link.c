/* The stream to the supervisor: first the exec's own, and after a break a socket from a later exec.
 *
 * It never blocks, so a link that takes no output holds up neither an order nor a deadline.
 */
#include "runner.h"

enum { OUTBOX_SIZE = 2 * LARGEST_FRAME };

static struct frame_reader inbox;
static _Alignas(65536) u8 outbox[OUTBOX_SIZE];
static size_t sent, queued;
static int input = -1, output = -1;
static bool deaf; /* the other end takes no output, but its last orders may still be unread */
static u64 heard_at;

void link_open(int new_input, int new_output) {
    link_drop();
    input = new_input, output = new_output;
    heard_at = now;
    set_nonblocking(input);
    set_nonblocking(output);
}

void link_drop(void) {
    if (input < 0) return;
    if (input == 0) { /* 0 and 1 stay taken, so that no later descriptor can pass for a standard stream */
        SYS(dup3, 2, 0, 0);
        SYS(dup3, 2, 1, 0);
    } else {
        close_file(&input);
    }
    input = output = -1;
    inbox.start = inbox.end = sent = queued = 0;
    deaf = false;
    channels_drop();
    run_link_dropped();
    wake_at(now);
}

bool link_is_up(void) {
    return input >= 0;
}

/* Says whether bulk data may be sent, which keeps what waits in the outbox to about one frame. */
bool link_is_clear(void) {
    return input >= 0 && !deaf && sent == queued;
}

u64 link_heard_at(void) {
    return heard_at;
}

void link_send(u8 type, const void *head, size_t head_size, const void *body, size_t body_size) {
    if (input < 0 || deaf) return;
    u32 header = frame_header(type, head_size + body_size);
    struct kernel_piece pieces[] = {{&header, sizeof header}, {head, head_size}, {body, body_size}};
    long result = 0;
    if (sent == queued) {
        sent = queued = 0;
        result = SYS(writev, output, pieces, 3);
    }
    deaf = (result < 0 && !must_wait(result)) || queued + sizeof header + head_size + body_size > OUTBOX_SIZE;
    size_t written = result > 0 ? (size_t)result : 0;
    for (struct kernel_piece *piece = pieces; !deaf && piece < pieces + 3; piece++) {
        size_t skipped = MIN(written, piece->size), rest = piece->size - skipped;
        if (rest) memcpy(outbox + queued, (const u8 *)piece->data + skipped, rest);
        written -= skipped, queued += rest;
    }
}

void link_widen(int size) {
    SYS(fcntl, output, F_SETPIPE_SZ,
        size); /* it may be a socket, or this user may have too many large pipes */
}

void link_flush(void) {
    write_all(output, outbox + sent, queued - sent);
    sent = queued = 0;
}

/* Gives back the memory of frames that have been dealt with. */
void link_shrink(void) {
    if (inbox.start == inbox.end) discard_pages(inbox.data, LARGEST_FRAME);
    if (sent == queued) discard_pages(outbox, sizeof outbox);
}

static void on_writable(void *unused) {
    (void)unused;
    if (input < 0 || sent == queued) return;
    long written = SYS(write, output, outbox + sent, queued - sent);
    if (written > 0)
        sent += (size_t)written;
    else if (!must_wait(written))
        deaf = true;
}

static void on_readable(void *unused) {
    (void)unused;
    if (input < 0) return;
    long count = frames_read(&inbox, input);
    if (must_wait(count)) return;
    enum frame_result result = FRAME_BAD;
    if (count > 0) {
        u8 type;
        struct cursor payload;
        heard_at = now;
        while ((result = frames_next(&inbox, &type, &payload)) == FRAME_WHOLE && obey(type, payload))
            continue;
    }
    if (result != FRAME_INCOMPLETE) link_drop();
}

void link_step(void) {
    while (input >= 0 && deaf) {
        if (wait_for(input, POLLIN, 0))
            on_readable(NULL);
        else
            link_drop();
    }
    watch(input, POLLIN, on_readable, NULL);
    if (sent < queued) watch(output, POLLOUT, on_writable, NULL);
}
