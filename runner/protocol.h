/* The messages between the supervisor and the runner. core/runner/protocol.py is the other half.
 *
 * A frame is a type byte, a three-byte length and that much payload. Numbers are little-endian, times are
 * milliseconds since the machine started, and each string ends in a NUL. A newer supervisor meets older
 * runners, so a change that one of those would misread takes a new version.
 */
#pragma once

#include "sys.h"

enum { PROTOCOL_VERSION = 1, HEADER_SIZE = 4, LARGEST_FRAME = 8 << 20, KEY_SIZE = 16, RUN_ID_SIZE = 16 };
enum { MOST_CHANNELS = 64, CHANNEL_WINDOW = 256 << 10 };

enum frame_type {
    /* From the supervisor. */
    HELLO = 1, /* a key, then the address to listen at. Answered by READY */
    START,     /* struct start, then its strings */
    ATTACH,    /* struct positions: sends the output again from there */
    ACK,       /* struct positions: the output before them can be dropped. Answered by STATUS */
    INPUT,     /* a u64 offset, then data */
    END_INPUT, /* nothing */
    RESIZE,    /* struct window */
    STOP,      /* a u32 cause */
    RELEASE,   /* nothing: forgets the run */
    QUIT,      /* nothing: forgets the run, and exits once its processes are gone */
    CONNECT,   /* a key, then an address: becomes a relay to that runner. Answered by its READY, or REFUSED */
    DISMISS,   /* a key, then an address: sends that runner QUIT */
    GREP,      /* a path, then some text. Answered by LINES */
    FIND,      /* struct find, then an environment entry. Answered by FOUND */
    REMOVE,    /* the path of an empty folder */
    LISTEN,    /* a u32 descriptor, an address, then what that descriptor is to hold */
    DIAL,      /* a u32 channel, then a socket address. Answered by OPENED or CLOSE */

    /* Both ways. Each begins with a u32 channel. */
    DATA = 32,
    SHUT,   /* no more data will come */
    CLOSE,  /* a u32 errno, or 0 if all went well. The runner's is the last word on a channel */
    CREDIT, /* a u32 count of further bytes that may be sent */

    /* From the runner. */
    ENVIRONMENT = 64, /* the entries that the exec began with */
    READY,            /* struct ready, then the folder that the exec began in */
    STATUS,           /* struct status */
    OUTPUT,           /* a u64 offset, a u32 stream, then data. A jump in the offset is a gap */
    ACK_WANTED,       /* nothing */
    REFUSED,          /* a u32 errno */
    LINES,            /* the lines of the file that hold the text */
    FOUND,            /* struct found */
    OPENED,           /* a u32 channel */

    /* Between the bridge's client and the supervisor, in a channel: a u64 number, a u32 pid, then text. */
    MESSAGE = 96,
};

struct ready {
    u32 version, pid;
    u64 birth;
    u32 left_file, unused; /* it could not remove its own file */
};

enum start_flag { WITH_INPUT = 1, ON_TERMINAL = 2, ENDS_WITH_LINK = 4, READER_WAITS = 8 };

struct window {
    u16 rows, columns;
};

/* The strings are the directory, a folder to hold during the run (or ""), and then the three lists. */
struct start {
    u8 run[RUN_ID_SIZE];
    u64 timeout, idle_timeout, grace, spill_limit;
    u32 flags;
    struct window window;
    u32 argument_count, variable_count, spill_folder_count, unused;
};

struct positions {
    u64 offsets[2];
    u32 reader_waits, unused;
};

enum run_state { IDLE, STARTING, RUNNING, STOPPING, FLUSHING, ENDED };
enum stop_cause { NOT_STOPPED, BY_TIMEOUT, BY_IDLE_TIMEOUT }; /* higher ones are the supervisor's own */
enum start_failure {
    STARTED,
    NO_RESOURCES,
    NO_TERMINAL,
    NO_DIRECTORY,
    NO_PROGRAM,
    NOT_EXECUTABLE,
    BAD_PROGRAM
};
enum status_flag { EXITED = 1, OUT_OF_MEMORY = 2, LEFT_OPEN = 4, LEFT_PROCESSES = 8, INPUT_CLOSED = 16 };
enum { NAMES_SIZE = 200 };

struct status {
    u8 run[RUN_ID_SIZE];
    u64 now, started_at, ended_at, leader_birth;
    u64 output_ends[2];
    u64 input_received, input_consumed;
    u32 state, flags, leader, exit_code, stop_cause, failure, error, input_window;
    char survivors[NAMES_SIZE];
};

/* Chooses the descendants of a process, and those whose environment has the entry, with theirs. */
struct find {
    u64 birth;
    u32 pid, includes_itself, signal, unused;
};

struct found {
    u32 count, has_itself;
    char names[NAMES_SIZE];
};
