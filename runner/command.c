/* Starts a command in a session of its own, on pipes or a terminal, with nothing of the runner's in it. */
#include "runner.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static int report_fd;

static _Noreturn void fail(enum start_failure failure, long error) {
    struct report report = {failure, (u32)-error};
    SYS(write, report_fd, &report, sizeof report);
    leave(127);
}

/* Returns pointers to the strings of a list, with a free place before the first and NULL after the last. */
static const char **point_at(struct cursor list, u32 count) {
    const char **pointers = allocate((count + 2) * sizeof *pointers);
    if (!pointers) fail(NO_RESOURCES, -ENOMEM);
    for (u32 at = 1; at <= count; at++) pointers[at] = take_string(&list);
    return pointers + 1;
}

/* Returns only if the file is not there, or may not be executed. */
static long execute(const char *path, const char **arguments, const char **variables) {
    char start[5];
    long error = SYS(execve, path, arguments, variables);
    if (error == -ENOEXEC && read_file(path, start, sizeof start) && !starts_with(start, "\177ELF")) {
        arguments[-1] = "sh", arguments[0] = path; /* a script with no #! line, as execvp takes it */
        SYS(execve, "/bin/sh", arguments - 1, variables);
    }
    bool exists = SYS(faccessat, AT_FDCWD, path, 0) == 0;
    if (exists && error != -EACCES) fail(BAD_PROGRAM, error);
    return exists ? error : -ENOENT;
}

static _Noreturn void find_and_execute(const char **arguments, const char **variables) {
    const char *program = arguments[0], *folders = DEFAULT_PATH;
    bool has_slash = find_text(program, strlen(program), "/"), denied = false;
    for (const char **entry = variables; *entry; entry++)
        if (starts_with(*entry, "PATH=")) folders = *entry + 5;
    if (has_slash) denied = execute(program, arguments, variables) == -EACCES;
    for (const char *folder = folders, *end; !has_slash; folder = end + 1) {
        char path[PATH_SIZE] = ".";
        for (end = folder; *end && *end != ':';) end++;
        size_t length = (size_t)(end - folder);
        if (length < sizeof path) {
            memcpy(path, folder, length);
            if (append(path, sizeof path, "/") && append(path, sizeof path, program))
                denied |= execute(path, arguments, variables) == -EACCES;
        }
        if (!*end) break;
    }
    fail(denied ? NOT_EXECUTABLE : NO_PROGRAM, denied ? -EACCES : -ENOENT);
}

static _Noreturn void become_command(const struct launch *launch, const int streams[3], int terminal) {
    u64 nothing[4] = {0}; /* as a struct sigaction it means the default, and as a set, no signal */
    long error;
    SYS(setsid);
    if (terminal >= 0 && (error = SYS(ioctl, terminal, TIOCSCTTY, 0)) < 0) fail(NO_TERMINAL, error);
    for (int fd = 0; fd < 3; fd++)
        if ((error = SYS(dup3, streams[fd], fd, 0)) < 0) fail(NO_RESOURCES, error);
    if ((error = SYS(chdir, launch->directory)) < 0) fail(NO_DIRECTORY, error);
    for (int signal = 1; signal <= SIGNAL_COUNT; signal++) SYS(rt_sigaction, signal, nothing, 0, sizeof(u64));
    SYS(rt_sigprocmask, SIG_SETMASK, nothing, 0, sizeof(u64));
    find_and_execute(point_at(launch->arguments, launch->options.argument_count),
                     point_at(launch->variables, launch->options.variable_count));
}

void command_resize(int terminal, struct window window) {
    u16 size[4] = {window.rows, window.columns};
    SYS(ioctl, terminal, TIOCSWINSZ, size);
}

static long open_terminal(struct window window, int *ours, int *theirs) {
    char path[32] = "/dev/pts/";
    u32 number = 0, modes[16]; /* a struct termios, whose first word has the input modes */
    long error;
    if ((*ours = open_file("/dev/ptmx", O_RDWR)) < 0) return *ours;
    if ((error = SYS(ioctl, *ours, TIOCSPTLCK, &number)) < 0 ||
        (error = SYS(ioctl, *ours, TIOCGPTN, &number)) < 0)
        return error;
    append_number(path, sizeof path, number);
    if ((*theirs = open_file(path, O_RDWR)) < 0) return *theirs;
    command_resize(*ours, window);
    if (SYS(ioctl, *theirs, TCGETS, modes) == 0) {
        modes[0] |= TERMINAL_UTF8;
        SYS(ioctl, *theirs, TCSETS, modes);
    }
    return 0;
}

static long open_pipe(int *reading, int *writing) {
    int ends[2] = {-1, -1};
    long error = SYS(pipe2, ends, O_CLOEXEC);
    *reading = ends[0], *writing = ends[1];
    return error;
}

static long duplicate(int fd, int *copy) {
    *copy = (int)SYS(fcntl, fd, F_DUPFD_CLOEXEC, 3);
    return MIN(*copy, 0);
}

/* Forks. A failure after that comes on `command->report`, which ends with nothing once the program runs.
 * On a terminal, `command->input` is the terminal whether or not the command reads from it. */
struct report command_start(const struct launch *launch, struct command *command) {
    int theirs[3] = {-1, -1, -1};
    bool on_terminal = launch->options.flags & ON_TERMINAL, with_input = launch->options.flags & WITH_INPUT;
    enum start_failure failure = NO_RESOURCES;
    long error;
    *command = (struct command){0, -1, {-1, -1}, -1};
    report_fd = -1;
    if (!on_terminal) {
        error = open_pipe(&command->outputs[0], &theirs[1]);
        if (!error) error = open_pipe(&command->outputs[1], &theirs[2]);
        if (!error && with_input) error = open_pipe(&theirs[0], &command->input);
    } else if ((error = open_terminal(launch->options.window, &command->outputs[0], &theirs[1]))) {
        failure = NO_TERMINAL;
    } else {
        error = duplicate(theirs[1], &theirs[2]);
        if (!error) error = duplicate(command->outputs[0], &command->input);
        if (!error && with_input) error = duplicate(theirs[1], &theirs[0]);
    }
    if (!error && !with_input && (theirs[0] = open_file("/dev/null", O_RDONLY)) < 0) error = theirs[0];
    if (!error) error = open_pipe(&command->report, &report_fd);
    if (!error) {
        long pid = SYS(clone, SIGCHLD);
        if (pid == 0) become_command(launch, theirs, on_terminal ? theirs[1] : -1);
        command->pid = (int)MAX(pid, 0), error = MIN(pid, 0);
    }
    close_file(&report_fd);
    for (int fd = 0; fd < 3; fd++) close_file(&theirs[fd]);
    int *ours[] = {&command->input, &command->outputs[0], &command->outputs[1], &command->report};
    for (size_t at = 0; at < 4; at++) {
        if (error) close_file(ours[at]);
        if (*ours[at] >= 0) set_nonblocking(*ours[at]);
    }
    return error ? (struct report){failure, (u32)-error} : (struct report){STARTED, 0};
}
