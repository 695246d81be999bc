/* Carries connections over the link: to a server in the target for a preview, or from a client of the bridge.
 *
 * Each direction of a channel has a window of its own, so a slow one holds up no other. A break ends them
 * all.
 */
#include "runner.h"

enum { SOCKET_ADDRESS_SIZE = 28, MOST_WIDENING = (2 << 20) - CHANNEL_WINDOW };

static struct channel {
    int fd;
    bool open, connecting, peer_finished, supervisor_finished, shut, was_reset;
    u32 credit, widening;
    u64 credited;
    struct buffer unwritten;
} channels[MOST_CHANNELS];

static size_t open_count, highest, total_widening;
static int listener = -1, content_fd = -1;
static u8 scratch[BLOCK_SIZE];

static void tell(u8 type, const struct channel *channel, const void *body, size_t size) {
    u32 number = (u32)(channel - channels);
    link_send(type, &number, sizeof number, body, size);
}

static void set_reset_on_close(int fd, bool reset) {
    int linger[2] = {reset, 0};
    SYS(setsockopt, fd, SOL_SOCKET, SO_LINGER, linger, sizeof linger);
}

/* Any end but a clean one is a reset, even the runner's death, so that a part can't pass for the whole. */
static void open_channel(struct channel *channel, int fd) {
    set_reset_on_close(fd, true);
    *channel = (struct channel){.fd = fd, .open = true, .credit = CHANNEL_WINDOW};
    highest = MAX(highest, (size_t)(channel - channels) + 1);
    open_count++;
}

static void close_channel(struct channel *channel, long error) {
    u32 number = (u32)-error;
    if (!error) set_reset_on_close(channel->fd, false);
    close_file(&channel->fd);
    buffer_clear(&channel->unwritten);
    channel->open = false;
    open_count--, total_widening -= channel->widening;
    tell(CLOSE, channel, &number, sizeof number);
}

/* Returns how much to add to the window of a server that keeps up, as a distant supervisor needs more. */
static u32 widen(struct channel *channel, u32 written) {
    u32 more = MIN(written, MOST_WIDENING - channel->widening);
    if (!more || channel->unwritten.start < channel->unwritten.end) return 0;
    if (total_widening + more > buffer_budget() * BLOCK_SIZE / 2) return 0;
    channel->widening += more, total_widening += more;
    return more;
}

static void write_channel(struct channel *channel) {
    struct buffer *unwritten = &channel->unwritten;
    long error = channel->connecting ? 0 : buffer_write(unwritten, channel->fd);
    if (error) { /* the server's answer may still be unread, and reading is what ends the channel */
        channel->was_reset |= error == -ECONNRESET; /* it is told once, so a read will see only an end */
        buffer_drop(unwritten, unwritten->end);
        if (channel->peer_finished) close_channel(channel, error);
        if (!channel->open) return;
    }
    u32 credit = (u32)(unwritten->start - channel->credited);
    if (credit >= (CHANNEL_WINDOW + channel->widening) / 4) {
        channel->credited = unwritten->start;
        credit += widen(channel, credit);
        tell(CREDIT, channel, &credit, sizeof credit);
    }
    if (channel->supervisor_finished && !channel->connecting && !channel->shut &&
        unwritten->start == unwritten->end) {
        SYS(shutdown, channel->fd, SHUT_WR);
        channel->shut = true;
    }
    if (channel->shut && channel->peer_finished) close_channel(channel, 0);
}

static bool may_read(const struct channel *channel) {
    return !channel->connecting && !channel->peer_finished && channel->credit && link_is_clear();
}

static void on_channel(void *context) {
    struct channel *channel = context;
    if (!channel->open) return;
    if (channel->connecting) {
        int error = 0;
        u32 size = sizeof error;
        if (!wait_for(channel->fd, POLLOUT, 0)) return;
        SYS(getsockopt, channel->fd, SOL_SOCKET, SO_ERROR, &error, &size);
        if (error) {
            close_channel(channel, -error);
            return;
        }
        channel->connecting = false;
        tell(OPENED, channel, NULL, 0);
    }
    if (may_read(channel)) {
        long count = SYS(read, channel->fd, scratch, MIN(channel->credit, sizeof scratch));
        if (count == 0 && channel->was_reset) count = -ECONNRESET;
        if (count > 0) {
            channel->credit -= (u32)count;
            tell(DATA, channel, scratch, (size_t)count);
        } else if (count == 0) {
            channel->peer_finished = true;
            tell(SHUT, channel, NULL, 0);
        } else if (!must_wait(count)) {
            close_channel(channel, count);
            return;
        }
    }
    write_channel(channel);
}

bool channels_dial(u32 number, struct cursor address) {
    u16 target[SOCKET_ADDRESS_SIZE / 2];
    size_t size = address.left;
    int on = 1;
    if (number >= MOST_CHANNELS || channels[number].open || size < 2 || size > sizeof target) return false;
    take(&address, target, size);
    struct channel *channel = &channels[number];
    open_channel(channel, (int)SYS(socket, target[0], SOCK_STREAM | O_CLOEXEC | O_NONBLOCK));
    channel->connecting = true;
    SYS(setsockopt, channel->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    long error = channel->fd < 0 ? channel->fd : SYS(connect, channel->fd, target, size);
    if (error && error != -EINPROGRESS) close_channel(channel, error);
    return true;
}

bool channels_obey(u8 type, u32 number, struct cursor payload) {
    u32 value;
    if (number >= MOST_CHANNELS) return false;
    struct channel *channel = &channels[number];
    if (!channel->open) return true; /* its CLOSE is on the way */
    if (type == DATA) {
        u64 uncredited = channel->unwritten.end - channel->credited;
        if (uncredited + payload.left > CHANNEL_WINDOW + channel->widening) return false;
        if (!buffer_append(&channel->unwritten, payload.at, payload.left)) close_channel(channel, -ENOMEM);
    } else if (type == SHUT) {
        channel->supervisor_finished = true;
    } else if (!take(&payload, &value, sizeof value)) {
        return false;
    } else if (type == CREDIT) {
        channel->credit += value;
    } else {
        close_channel(channel, -ECONNRESET);
    }
    if (channel->open) write_channel(channel);
    return true;
}

/* After a break the supervisor passes over every frame until it has the run's status, so a client waits. */
static bool may_accept(void) {
    return listener >= 0 && open_count < MOST_CHANNELS && output_is_attached() && link_is_clear();
}

/* Only the run's own user, or root, and only from inside the target. */
static void on_client(void *unused) {
    (void)unused;
    struct peer_credentials peer;
    if (!may_accept()) return;
    static size_t number; /* taken in turn, as frames for the last one may still be on their way */
    do number = (number + 1) % MOST_CHANNELS;
    while (channels[number].open);
    struct channel *channel = &channels[number];
    int fd = (int)SYS(accept4, listener, 0, 0, O_CLOEXEC | O_NONBLOCK);
    if (fd >= 0 && peer_is_near(fd, &peer) && (peer.uid == 0 || peer.uid == (u32)SYS(geteuid))) {
        open_channel(channel, fd);
        tell(OPENED, channel, NULL, 0);
    } else {
        close_file(&fd);
    }
}

/* Opens the bridge. Its client is /proc/PID/exe and its settings are /proc/PID/fd/DESCRIPTOR, so that
 * neither is a file in the container. */
bool channels_listen(int descriptor, const char *address, struct cursor content) {
    channels_stop_listening();
    int file = (int)SYS(memfd_create, "mcp.json", MFD_CLOEXEC), error = MIN(file, 0);
    if (!error && !write_all(file, content.at, content.left)) error = -ENOMEM;
    if (!error && (content_fd = (int)SYS(fcntl, file, F_DUPFD_CLOEXEC, descriptor)) != descriptor)
        error = -EMFILE;
    if (!error) listener = listen_at(address), error = MIN(listener, 0);
    close_file(&file);
    if (error) {
        error = -error;
        channels_stop_listening();
        link_send(REFUSED, &error, sizeof error, NULL, 0);
        return false;
    }
    SYS(prctl, PR_SET_DUMPABLE, 1); /* or the run's processes could open neither */
    return true;
}

void channels_stop_listening(void) {
    if (listener < 0 && content_fd < 0) return;
    close_file(&listener);
    close_file(&content_fd);
    channels_drop();
    SYS(prctl, PR_SET_DUMPABLE, 0);
}

void channels_drop(void) {
    for (struct channel *channel = channels; channel < channels + highest; channel++)
        if (channel->open) close_channel(channel, -ECONNRESET);
}

bool channels_in_use(void) {
    return open_count;
}

void channels_step(void) {
    static size_t first;
    first++; /* whichever is served first may fill the link, so they take turns at that */
    for (size_t turn = 0; turn < MOST_CHANNELS; turn++) {
        size_t number = (first + turn) % MOST_CHANNELS;
        struct channel *channel = &channels[number];
        if (number >= highest || !channel->open) continue;
        bool writing = channel->connecting || channel->unwritten.start < channel->unwritten.end;
        watch(channel->fd, (short)((may_read(channel) ? POLLIN : 0) | (writing ? POLLOUT : 0)), on_channel,
              channel);
    }
    if (may_accept()) watch(listener, POLLIN, on_client, NULL);
}
