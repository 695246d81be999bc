/* The runner's command line and its event loop.
 *
 *   runner check SIZE PID      exits 0 if it is whole and can work here, and sends that process's environment
 *   runner serve               removes its own file, and takes orders on stdin
 *   runner hold                removes its own file once stdin ends, having let another user start it
 *   runner connect NAME PID    is the bridge's MCP server, for a program of the run
 *   runner netlink PROTOCOL REQUEST SECONDS
 *                              sends the kernel a request in hexadecimal, and stays so long if that succeeds
 */
#include "runner.h"

enum { MOST_WATCHED = MOST_CHANNELS + 16, LONGEST_SLEEP_MS = 30000, HOLD_MS = 60000, SHRINK_MS = 1000 };
enum { FROZEN_MS = 500 };
enum { BAD_USAGE = 64, INCOMPLETE, NO_PROC, NO_SUBREAPER };

u64 now;

static struct pollfd watched[MOST_WATCHED];
static struct {
    handler *on_ready;
    void *context;
} watchers[MOST_WATCHED];
static size_t watched_count;
static u64 next_wake;

/* A handler may be called after an earlier one has closed its descriptor, so each looks before it acts. */
void watch(int fd, short events, handler *on_ready, void *context) {
    if (fd < 0 || !events) return;
    watched[watched_count] = (struct pollfd){fd, events, 0};
    watchers[watched_count].on_ready = on_ready;
    watchers[watched_count++].context = context;
}

void wake_at(u64 time) {
    next_wake = MIN(next_wake, time);
}

static void serve(void) {
    u64 shrink_at = NEVER;
    for (;;) {
        watched_count = 0;
        next_wake = MIN(shrink_at, now + LONGEST_SLEEP_MS);
        run_step();
        output_step();
        channels_step();
        peers_step();
        link_step();
        if (should_exit()) return;

        u32 pause = next_wake > now ? (u32)(next_wake - now) : 0;
        struct kernel_time time = {(long)(pause / 1000), (long)(pause % 1000 * 1000000)};
        u64 due = now + pause;
        long ready = SYS(ppoll, watched, watched_count, &time);
        now = clock_ms();
        if (now > due + FROZEN_MS) output_count_as_active(); /* a paused command was not idle */
        if (ready > 0) shrink_at = MIN(shrink_at, now + SHRINK_MS);
        for (size_t at = 0; ready > 0 && at < watched_count; at++)
            if (watched[at].revents) watchers[at].on_ready(watchers[at].context);
        if (now >= shrink_at) {
            shrink_at = buffer_shrink() ? now + SHRINK_MS : NEVER;
            link_shrink();
        }
    }
}

static int check(const char *program, const char *size, const char *pid) {
    if ((u64)SYS(lseek, open_file(program, O_RDONLY), 0, SEEK_END) != parse_number(size)) return INCOMPLETE;
    if (open_file("/proc/self/stat", O_RDONLY) < 0) return NO_PROC;
    if (SYS(prctl, PR_SET_CHILD_SUBREAPER, 1) < 0) return NO_SUBREAPER;
    char path[64] = "/proc/";
    append(path, sizeof path, pid);
    append(path, sizeof path, "/environ");
    link_open(0, 1);
    send_environment(path);
    link_flush();
    return 0;
}

/* Its file's name is random, and `pkill sh` or `pkill -f dd` must not match it by chance. */
static void take_name(int count, char **arguments) {
    static const char name[] = "runwatch";
    size_t size = (size_t)(arguments[count - 1] - arguments[0]) + strlen(arguments[count - 1]);
    memset(arguments[0], 0, size);
    memcpy(arguments[0], name, MIN(size, sizeof name - 1));
    SYS(prctl, PR_SET_NAME, name);
}

static void block_signals(void) {
    u64 all = ~0ULL;
    SYS(rt_sigprocmask, SIG_SETMASK, &all, 0, sizeof all);
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    now = clock_ms();
    if (count == 4 && starts_with(mode, "connect"))
        return bridge_client(arguments[2], (int)parse_number(arguments[3]));
    block_signals();
    if (count == 4 && starts_with(mode, "check")) return check(arguments[0], arguments[2], arguments[3]);
    if (count == 5 && starts_with(mode, "netlink")) {
        int error = netlink_exchange((int)parse_number(arguments[2]), arguments[3]);
        struct kernel_time time = {(long)parse_number(arguments[4]), 0};
        if (!error) SYS(ppoll, 0, 0, &time);
        return error;
    }
    if (count == 2 && starts_with(mode, "hold")) {
        wait_for(0, POLLIN, HOLD_MS);
        return SYS(unlinkat, AT_FDCWD, arguments[0], 0) < 0;
    }
    if (count != 2 || !starts_with(mode, "serve")) return BAD_USAGE;

    bool left_file = SYS(unlinkat, AT_FDCWD, arguments[0], 0) < 0;
    take_name(count, arguments);
    if (open_file("/proc/self/stat", O_RDONLY) < 0) return NO_PROC;
    if (!run_prepare()) return NO_SUBREAPER;
    link_open(0, 1);
    greet(left_file);
    serve();
    return 0;
}
