/* Carries out the supervisor's orders, and decides when the runner has no more to do. */
#include "runner.h"

/* After a break, a runner with no run stays so long, to tell whoever comes back that it started nothing. */
#define LINGER_MS (15 * 60 * 1000ULL)

enum { MOST_LINES = 1 << 20, LINE_SIZE = 4096 };

static struct ready ready = {.version = PROTOCOL_VERSION};
static char directory[PATH_SIZE];
static bool lingers, quitting;

void send_environment(const char *path) {
    char *entries = allocate(LARGEST_FRAME);
    size_t size = entries ? read_file(path, entries, LARGEST_FRAME) : 0;
    link_send(ENVIRONMENT, entries, size, NULL, 0);
    deallocate(entries, LARGEST_FRAME);
}

void greet(bool left_file) {
    ready.pid = (u32)SYS(getpid);
    ready.birth = process_birth((int)ready.pid);
    ready.left_file = left_file;
    if (SYS(getcwd, directory, sizeof directory) < 0) directory[0] = 0;
    SYS(chdir, "/"); /* so that it keeps no mount busy */
    send_environment("/proc/self/environ");
    SYS(prctl, PR_SET_DUMPABLE, 0); /* no other process may open its descriptors or its memory */
}

void send_ready(void) {
    link_send(READY, &ready, sizeof ready, directory, strlen(directory));
}

static void refuse(int error) {
    link_send(REFUSED, &error, sizeof error, NULL, 0);
}

static bool hello(struct cursor payload) {
    u8 key[KEY_SIZE];
    const char *address;
    if (!take(&payload, key, sizeof key) || !(address = take_string(&payload))) return false;
    if ((lingers = peers_listen(key, address)))
        send_ready();
    else
        refuse(EADDRNOTAVAIL);
    return true;
}

static bool reach(u8 type, struct cursor payload) {
    u8 key[KEY_SIZE];
    const char *address;
    if (!take(&payload, key, sizeof key) || !(address = take_string(&payload))) return false;
    if (type == CONNECT && (run_is_held() || run_has_processes())) return false;
    int peer = peers_sign_in(key, address);
    if (type == DISMISS) {
        u32 quit = frame_header(QUIT, 0);
        u8 ignored[LINE_SIZE];
        /* Its READY is read first, or sending that would fail, and it would never see the order. */
        if (peer >= 0 && wait_for(peer, POLLIN, 1000) && SYS(read, peer, ignored, sizeof ignored) > 0)
            write_all(peer, &quit, sizeof quit);
        close_file(&peer);
    } else if (peer < 0) {
        refuse(-peer);
    } else {
        peers_close();
        link_flush();
        peers_relay(peer);
    }
    return true;
}

/* Reads a line at a time, since a table of sockets can be large. */
static bool grep(struct cursor payload) {
    const char *path = take_string(&payload), *wanted = take_string(&payload);
    if (!path || !wanted) return false;
    char text[LINE_SIZE], *lines = allocate(MOST_LINES);
    size_t held = 0, size = 0;
    int fd = open_file(path, O_RDONLY | O_NONBLOCK);
    for (long count; lines && fd >= 0 && (count = SYS(read, fd, text + held, sizeof text - held)) > 0;) {
        size_t start = 0, end = held + (size_t)count;
        for (size_t at = held; at < end; at++) {
            if (text[at] != '\n') continue;
            size_t length = at + 1 - start;
            if (size + length <= MOST_LINES && find_text(text + start, length, wanted)) {
                memcpy(lines + size, text + start, length);
                size += length;
            }
            start = at + 1;
        }
        held = end - start;
        memmove(text, text + start, held);
    }
    close_file(&fd);
    link_send(LINES, lines, size, NULL, 0);
    deallocate(lines, MOST_LINES);
    return true;
}

static bool find(struct cursor payload) {
    struct find wanted;
    struct found found = {0};
    const char *entry;
    if (!take(&payload, &wanted, sizeof wanted) || !(entry = take_string(&payload))) return false;
    find_processes(&wanted, entry, &found);
    link_send(FOUND, &found, sizeof found, NULL, 0);
    return true;
}

/* Returns false for an order that makes no sense, after which the link is not to be trusted. */
bool obey(u8 type, struct cursor payload) {
    struct launch launch;
    struct positions positions;
    struct window window;
    const char *text;
    u64 offset;
    u32 number;
    switch (type) {
    case HELLO:
        return hello(payload);
    case START:
        if (quitting || !parse_launch(payload, &launch)) return false;
        lingers = !(launch.options.flags & ENDS_WITH_LINK);
        return run_start(&launch);
    case ATTACH:
    case ACK:
        if (!take(&payload, &positions, sizeof positions)) return false;
        (type == ATTACH ? output_attach : output_acknowledge)(&positions);
        run_report();
        return true;
    case INPUT:
        return take(&payload, &offset, sizeof offset) && run_take_input(offset, payload);
    case END_INPUT:
        run_end_input();
        return true;
    case RESIZE:
        if (!take(&payload, &window, sizeof window)) return false;
        run_resize(window);
        return true;
    case STOP:
        if (!take(&payload, &number, sizeof number) || number == NOT_STOPPED) return false;
        run_stop(number);
        return true;
    case RELEASE:
        run_release();
        return true;
    case QUIT:
        quitting = true;
        run_release();
        peers_close();
        link_drop();
        return true;
    case CONNECT:
    case DISMISS:
        return reach(type, payload);
    case GREP:
        return grep(payload);
    case FIND:
        return find(payload);
    case REMOVE:
        if (!(text = take_string(&payload))) return false;
        SYS(unlinkat, AT_FDCWD, text, AT_REMOVEDIR);
        return true;
    case LISTEN:
        return take(&payload, &number, sizeof number) && (text = take_string(&payload)) &&
               channels_listen((int)number, text, payload);
    case DIAL:
        lingers = false; /* one that serves a preview is never given a run */
        return take(&payload, &number, sizeof number) && channels_dial(number, payload);
    case DATA:
    case SHUT:
    case CLOSE:
    case CREDIT:
        return take(&payload, &number, sizeof number) && channels_obey(type, number, payload);
    default:
        return false;
    }
}

/* It stays for as long as any descendant, which would otherwise pass to the container's first process. */
bool should_exit(void) {
    if (run_is_held() || run_has_processes() || channels_in_use()) return false;
    if (quitting || (!lingers && !link_is_up())) return true;
    wake_at(link_heard_at() + LINGER_MS);
    return now >= link_heard_at() + LINGER_MS;
}
