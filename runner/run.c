/* The life of one run: its start, its input, its deadlines, a stop, and its ending.
 *
 *   IDLE -> STARTING -> RUNNING -> (STOPPING ->) FLUSHING -> ENDED -> IDLE, once it is released
 */
#include "runner.h"

#define HOLD_MS (7 * 24 * 3600 * 1000ULL) /* for a supervisor that does not come back */

enum { KILL_MS = 10000, KILL_AGAIN_MS = 20, MOST_REFUSALS = 3, HANG_UP_MS = 2000, MOST_INPUT_BLOCKS = 64 };
/* What the command left may still be passing its output on, as after `exec > >(sort)`. */
enum { QUIET_MS = 400, FLUSH_MS = 5000, FLUSH_BYTES = 64 << 20, LARGEST_PIPES = 2 << 20 };

static struct status status;
static struct start options;
static struct command command = {0, -1, {-1, -1}, -1};
static struct buffer input;
static char held_folder[PATH_SIZE];
static int child_signals = -1, refusals, hung_up_group;
static bool released = true, has_children, unreported, input_ended, in_line;
static u64 oom_kills, kill_at, give_up_at, hang_up_at = NEVER, flush_left, flush_from, flush_seen_at, busy_at;

static void enter(enum run_state state) {
    status.state = state;
    unreported = true;
}

bool run_prepare(void) {
    u64 child = 1ULL << (SIGCHLD - 1), by_default[4] = {0};
    SYS(rt_sigaction, SIGCHLD, by_default, 0, sizeof child);
    child_signals = (int)SYS(signalfd4, -1, &child, sizeof child, O_CLOEXEC | O_NONBLOCK);
    return child_signals >= 0 && SYS(prctl, PR_SET_CHILD_SUBREAPER, 1) == 0;
}

bool run_is_held(void) {
    return !released;
}

bool run_has_processes(void) {
    return has_children;
}

void run_report(void) {
    unreported = true;
}

static void close_input(void) {
    close_file(&command.input);
    buffer_clear(&input);
    status.flags |= INPUT_CLOSED;
    unreported = true;
}

static void end_run(void) {
    if (output_is_open() && has_children && !status.stop_cause) status.flags |= LEFT_OPEN;
    if (has_children) status.flags |= LEFT_PROCESSES;
    output_seal();
    /* What a shell has left must lose its terminal, or a nested shell would wait for keys for ever. */
    if (!has_children || options.flags & ENDS_WITH_LINK) output_close();
    close_input();
    channels_stop_listening();
    enter(ENDED);
}

static void begin_flushing(void) {
    status.ended_at = flush_seen_at = busy_at = now;
    flush_left = FLUSH_MS, flush_from = output_end(0) + output_end(1);
    if (!(options.flags & ON_TERMINAL)) close_input();
    output_hurry();
    enter(FLUSHING);
}

static void fail_to_start(struct report report) {
    status.failure = report.failure, status.error = report.error;
    begin_flushing();
}

static void on_report(void *unused) {
    (void)unused;
    struct report report;
    if (command.report < 0) return;
    long count = SYS(read, command.report, &report, sizeof report);
    if (must_wait(count)) return;
    close_file(&command.report);
    if (status.state != STARTING) return;
    if (count == sizeof report)
        fail_to_start(report);
    else
        enter(RUNNING);
}

/* Collects every child that has ended, the orphans of the run among them. */
static void reap(void *unused) {
    (void)unused;
    u8 signals[512];
    int outcome = 0;
    long pid;
    while (SYS(read, child_signals, signals, sizeof signals) > 0) continue;
    while ((pid = SYS(wait4, -1, &outcome, WNOHANG | __WALL)) > 0) {
        if (pid != command.pid) continue;
        command.pid = 0;
        on_report(NULL);
        int signal = outcome & 0x7f;
        status.exit_code = (u32)(signal ? 128 + signal : outcome >> 8 & 0xff);
        status.flags |= EXITED;
        if (status.exit_code == 128 + SIGKILL && count_oom_kills() != oom_kills)
            status.flags |= OUT_OF_MEMORY;
        if (status.state == RUNNING) begin_flushing();
    }
    has_children = pid == 0;
}

bool run_start(const struct launch *launch) {
    if (!released || has_children) return false;
    output_close();
    close_input();
    unreported = false, hang_up_at = NEVER;
    options = launch->options;
    now = clock_ms(); /* an order that came with this one may have taken seconds */
    status = (struct status){.started_at = now};
    memcpy(status.run, options.run, RUN_ID_SIZE);
    released = input_ended = in_line = false;
    if (options.flags & WITH_INPUT)
        status.input_window = (u32)MIN(buffer_budget(), MOST_INPUT_BLOCKS) * BLOCK_SIZE;
    held_folder[0] = 0;
    if (launch->held_folder[0] && append(held_folder, sizeof held_folder, launch->held_folder))
        SYS(mkdirat, AT_FDCWD, held_folder, 0700);
    oom_kills = count_oom_kills();
    struct report report = command_start(launch, &command);
    output_open(launch, command.outputs[0], command.outputs[1]);
    if (report.failure) {
        fail_to_start(report);
    } else {
        has_children = true;
        status.leader = (u32)command.pid, status.leader_birth = process_birth(command.pid);
        status.state = STARTING;
    }
    return true;
}

static void feed(void *unused) {
    (void)unused;
    if (command.input < 0) return;
    long error = buffer_write(&input, command.input);
    /* A terminal that nothing has open gives no error, and polls as ready for ever. */
    if (options.flags & ON_TERMINAL && wait_for(command.input, 0, 0)) buffer_drop(&input, input.end);
    unreported |= status.input_consumed != MIN(input.start, status.input_received);
    status.input_consumed = MIN(input.start, status.input_received);
    if (error || (input_ended && input.start == input.end)) close_input();
}

/* What was received before a break is passed over when it comes again. */
bool run_take_input(u64 offset, struct cursor data) {
    if (released || input_ended || command.input < 0) return true;
    if (offset > status.input_received) return false;
    size_t known = (size_t)MIN(status.input_received - offset, data.left), size = data.left - known;
    if (input.end - input.start + size > status.input_window) return false;
    bool kept = buffer_append(&input, data.at + known, size);
    status.input_received = input.end;
    output_hurry();
    if (size) in_line = data.at[data.left - 1] != '\n';
    feed(NULL);
    return kept;
}

void run_end_input(void) {
    if (released || input_ended || command.input < 0) return;
    input_ended = true;
    /* A terminal has no end, so Ctrl-D is typed. In the middle of a line, the first only sends that line. */
    if (options.flags & ON_TERMINAL) buffer_append(&input, (const u8 *)"\4\4", 1 + in_line);
    feed(NULL);
}

void run_resize(struct window window) {
    if (options.flags & ON_TERMINAL && command.input >= 0) command_resize(command.input, window);
}

/* Whichever came first, the command's exit or the stop, is how the run ended. */
void run_stop(u32 cause) {
    reap(NULL);
    on_report(NULL);
    if (status.state != STARTING && status.state != RUNNING) return;
    status.stop_cause = cause;
    char names[NAMES_SIZE];
    signal_descendants(SIGTERM, names);
    signal_descendants(SIGCONT, names);
    kill_at = now + options.grace, give_up_at = kill_at + KILL_MS, refusals = 0;
    enter(STOPPING);
}

static void step_stopping(void) {
    if (has_children && now >= kill_at) {
        char names[NAMES_SIZE];
        refusals = signal_descendants(SIGKILL, names) || !names[0] ? 0 : refusals + 1;
        kill_at = now + KILL_AGAIN_MS;
        if (refusals >= MOST_REFUSALS || now >= give_up_at) {
            memcpy(status.survivors, names, NAMES_SIZE);
            begin_flushing();
        }
    }
    if (!has_children) begin_flushing();
    wake_at(kill_at);
}

static void step_running(void) {
    u64 deadline = options.timeout ? status.started_at + options.timeout : NEVER;
    u64 idle_at = options.idle_timeout ? output_active_at() + options.idle_timeout : NEVER;
    if (now >= deadline)
        run_stop(BY_TIMEOUT);
    else if (now >= idle_at && !output_is_waiting())
        run_stop(BY_IDLE_TIMEOUT);
    wake_at(MIN(deadline, idle_at));
}

/* Time during which the output is held back does not count. */
static void step_flushing(void) {
    if (!output_is_held_back()) flush_left -= MIN(flush_left, now - flush_seen_at);
    flush_seen_at = now;
    u64 quiet_at = MAX(output_active_at(), busy_at) + QUIET_MS;
    bool quiet = now >= quiet_at && !output_is_waiting();
    if (quiet && !(options.flags & ENDS_WITH_LINK) && descendants_are_busy())
        quiet = false, busy_at = now, quiet_at = now + QUIET_MS;
    u64 flushed = output_end(0) + output_end(1) - flush_from;
    bool late = !flush_left && (flushed >= LARGEST_PIPES || !output_is_waiting());
    if (output_is_open() && !quiet && !late && flushed < FLUSH_BYTES) {
        wake_at(MIN(quiet_at, now + MAX(flush_left, (u64)KILL_AGAIN_MS)));
    } else if (!status.failure || !command.pid) { /* a child that could not start is collected first */
        end_run();
    }
}

/* Does to a shell what closing its terminal would, and later kills what ignored that. Daemons stay. */
static void hang_up(void) {
    if (!command.pid || hang_up_at != NEVER) return;
    if (SYS(ioctl, command.input, TIOCGPGRP, &hung_up_group) < 0 || hung_up_group <= 1) hung_up_group = -1;
    signal_job(command.pid, hung_up_group, SIGHUP);
    signal_job(command.pid, hung_up_group, SIGCONT);
    hang_up_at = now + HANG_UP_MS;
}

/* Forgets the run. One that is still going keeps its deadlines, and its output is dropped. */
void run_release(void) {
    if (released) return;
    released = true;
    output_forget();
    channels_stop_listening();
    if (options.flags & ENDS_WITH_LINK) hang_up();
    if (held_folder[0]) SYS(unlinkat, AT_FDCWD, held_folder, AT_REMOVEDIR);
}

void run_link_dropped(void) {
    output_pause();
    unreported = false;
    if (options.flags & ENDS_WITH_LINK) run_release();
}

void run_step(void) {
    if (status.state == STARTING || status.state == RUNNING) step_running();
    if (status.state == STOPPING) step_stopping();
    if (status.state == FLUSHING) step_flushing();
    if (now >= hang_up_at) {
        signal_job(command.pid, hung_up_group, SIGKILL);
        hang_up_at = NEVER;
    }
    wake_at(hang_up_at);
    if (!released && now >= MAX(link_heard_at(), status.ended_at) + HOLD_MS) {
        if (status.state == ENDED)
            run_release();
        else
            output_stop_waiting();
    }

    if (unreported && link_is_clear()) {
        struct status idle = {.now = now, .flags = has_children ? LEFT_PROCESSES : 0};
        status.now = now;
        status.output_ends[0] = output_end(0), status.output_ends[1] = output_end(1);
        link_send(STATUS, released ? &idle : &status, sizeof status, NULL, 0);
        unreported = false;
    }
    watch(command.report, POLLIN, on_report, NULL);
    watch(child_signals, POLLIN, reap, NULL);
    if (input.start < input.end) watch(command.input, POLLOUT, feed, NULL);
}
