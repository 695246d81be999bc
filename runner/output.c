/* Keeps a command's output until the supervisor has it on a disk.
 *
 * While the supervisor can be heard, the command waits for it, as it would behind a pipe. During a break the
 * output fills a buffer, and then its oldest part moves to a file with no name. When that is full too, what
 * lies between the file and the buffer is dropped, unless a reader is waiting for every byte.
 */
#include "runner.h"

enum { SILENCE_MS = 4000, PATIENCE_MS = 15000, RETRY_MS = 250, DISK_SHARE = 4 };
enum { MOST_UNSENT = 1 << 20, SYNC_BYTES = 1 << 20, FOLDERS_SIZE = 2 * PATH_SIZE };
/* Where small writes keep coming fast, a short rest lets one read take several of them. */
enum { SMALL_READ = 2048, STREAK = 16, REST_MS = 5 };
enum { ROOMY_BLOCKS = 64, WIDE_PIPE = 512 << 10 };

static struct stream {
    int pipe, file;
    bool held_back;
    u32 streak;
    u64 sent, file_start, file_end, read_at, rests_until;
    struct buffer buffer;
} streams[2] = {{.pipe = -1, .file = -1}, {.pipe = -1, .file = -1}};

static u8 folders[FOLDERS_SIZE], scratch[BLOCK_SIZE];
static size_t folders_size;
static u64 spill_limit, active_at, spill_failed_at, unasked;
static bool reader_waits, sealed, attached;

void output_open(const struct launch *launch, int stdout_fd, int stderr_fd) {
    folders_size = launch->spill_folders.left <= sizeof folders ? launch->spill_folders.left : 0;
    memcpy(folders, launch->spill_folders.at, folders_size);
    spill_limit = launch->options.spill_limit;
    reader_waits = launch->options.flags & READER_WAITS;
    streams[0].pipe = stdout_fd, streams[1].pipe = stderr_fd;
    active_at = now, unasked = 0;
    sealed = false, attached = true;
}

static u64 spilled(void) {
    return streams[0].file_end - streams[0].file_start + streams[1].file_end - streams[1].file_start;
}

/* Says whether the files may grow by a block, within a share of what is free now. */
static bool disk_has_room(int file, bool *in_memory) {
    filesystem_info disk;
    if (FILESYSTEM_OF(file, &disk) < 0) return false;
    u64 available = (u64)disk.f_bavail * (u64)disk.f_bsize;
    if ((*in_memory = disk.f_type == TMPFS_MAGIC)) available = MIN(available, free_memory());
    return spilled() + BLOCK_SIZE <= (available + spilled()) / DISK_SHARE;
}

static int open_unnamed(const char *folder) {
    char path[PATH_SIZE] = "";
    int file = open_file(folder, O_TMPFILE | O_RDWR | O_EXCL);
    if (file >= 0 || !append(path, sizeof path - 32, folder)) return file;
    append(path, sizeof path, "/.runwatch-"); /* overlayfs often lacks O_TMPFILE */
    append_number(path, sizeof path, (u32)SYS(getpid));
    file = open_file(path, O_CREAT | O_EXCL | O_RDWR);
    if (file >= 0) SYS(unlinkat, AT_FDCWD, path, 0);
    return file;
}

/* Takes the first folder on a disk, or else the first in memory. */
static void open_spill_file(struct stream *stream) {
    struct cursor rest = {folders, folders_size};
    for (const char *folder; (folder = take_string(&rest));) {
        bool in_memory;
        int file = open_unnamed(folder);
        if (file < 0 || !disk_has_room(file, &in_memory) || (in_memory && stream->file >= 0)) {
            close_file(&file);
            continue;
        }
        close_file(&stream->file);
        stream->file = file;
        if (!in_memory) break;
    }
    stream->file_start = stream->file_end = stream->buffer.start;
}

static void close_spill_file(struct stream *stream) {
    close_file(&stream->file);
    stream->file_start = stream->file_end = 0;
}

static bool spill_oldest(struct stream *stream) {
    size_t size;
    bool in_memory;
    const u8 *data = buffer_at(&stream->buffer, stream->buffer.start, &size);
    if (now < spill_failed_at + RETRY_MS) return false;
    if (stream->file_start == stream->file_end) close_spill_file(stream);
    if (stream->file < 0) open_spill_file(stream);
    u64 length = stream->file_end - stream->file_start;
    if (stream->file < 0 || stream->file_end != stream->buffer.start || length + size > spill_limit ||
        !disk_has_room(stream->file, &in_memory) || SYS(lseek, stream->file, length, SEEK_SET) < 0 ||
        SYS(write, stream->file, data, size) != (long)size) {
        spill_failed_at = now;
        return false;
    }
    /* Pages that are not yet written count against the container's memory, and can't be reclaimed. */
    if (length / SYNC_BYTES != (length + size) / SYNC_BYTES) SYS(fdatasync, stream->file);
    buffer_drop(&stream->buffer, stream->file_end += size);
    return true;
}

/* Returns where the stream's next bytes go, or NULL if the command has to wait. */
static u8 *make_room(struct stream *stream, size_t *size) {
    struct buffer *buffer = &stream->buffer;
    u64 silence = now - link_heard_at();
    bool heard = link_is_up() && silence < SILENCE_MS;
    if (heard && buffer->end - MIN(stream->sent, buffer->end) >= MOST_UNSENT) return NULL;
    u8 *room;
    while (!(room = buffer_room(buffer, size, true)) && !heard && buffer->start < buffer->end) {
        if (spill_oldest(stream)) continue;
        if (reader_waits || silence < PATIENCE_MS) break;
        buffer_drop(buffer, (buffer->start | (BLOCK_SIZE - 1)) + 1);
    }
    return room;
}

static void on_output(void *context) {
    struct stream *stream = context;
    size_t size = sizeof scratch;
    if (stream->pipe < 0) return;
    u8 *room = sealed ? scratch : make_room(stream, &size);
    if (!room) return;
    long count = SYS(read, stream->pipe, room, size);
    if (count > 0) {
        stream->streak = now - stream->read_at <= 2 * REST_MS ? MIN(stream->streak + 1, STREAK) : 0;
        if (stream->streak == STREAK && count < SMALL_READ && (size_t)count < size)
            stream->rests_until = now + REST_MS;
        active_at = stream->read_at = now;
        if (!sealed) stream->buffer.end += (u64)count;
    } else if (!must_wait(count)) { /* a terminal ends with EIO */
        close_file(&stream->pipe);
    }
}

/* An acknowledgement costs the supervisor a sync, so it gives one early only when asked. */
static void ask_for_acknowledgement(void) {
    link_send(ACK_WANTED, NULL, 0, NULL, 0);
    unasked = 0;
}

static bool send_some(struct stream *stream) {
    const u8 *data = scratch;
    size_t size = 0;
    if (stream->sent < stream->file_end) {
        stream->sent = MAX(stream->sent, stream->file_start);
        SYS(lseek, stream->file, stream->sent - stream->file_start, SEEK_SET);
        long count = SYS(read, stream->file, scratch, MIN(stream->file_end - stream->sent, sizeof scratch));
        size = count > 0 ? (size_t)count : 0; /* what can't be read becomes a gap */
    }
    if (!size) {
        stream->sent = MAX(stream->sent, stream->buffer.start);
        if (stream->sent >= stream->buffer.end) return false;
        data = buffer_at(&stream->buffer, stream->sent, &size);
    }
    u32 head[] = {(u32)stream->sent, (u32)(stream->sent >> 32), stream != streams};
    link_send(OUTPUT, head, sizeof head, data, size);
    stream->sent += size, unasked += size;
    if (unasked >= BLOCK_SIZE && unasked >= (u64)buffer_budget() * BLOCK_SIZE / 2) {
        ask_for_acknowledgement();
        if (buffer_budget() >= ROOMY_BLOCKS) { /* in a flood, larger pipes spare each end most of its waits */
            SYS(fcntl, stream->pipe, F_SETPIPE_SZ, WIDE_PIPE);
            link_widen(WIDE_PIPE);
        }
    }
    return true;
}

void output_step(void) {
    static size_t turn;
    for (int idle = 0, frames = 0; attached && idle < 2 && link_is_clear(); frames++) {
        if (frames == MOST_BLOCKS) { /* orders and deadlines get their turn */
            wake_at(now);
            break;
        }
        idle = send_some(&streams[turn++ % 2]) ? 0 : idle + 1;
    }
    for (struct stream *stream = streams; stream < streams + 2; stream++) {
        size_t size;
        if (stream->held_back) active_at = now;
        stream->held_back = stream->pipe >= 0 && !sealed && !make_room(stream, &size);
        if (stream->held_back && unasked && stream->sent >= stream->buffer.end) ask_for_acknowledgement();
        if (stream->held_back)
            wake_at(now + RETRY_MS);
        else if (now < stream->rests_until)
            wake_at(stream->rests_until);
        else
            watch(stream->pipe, POLLIN, on_output, stream);
    }
}

void output_pause(void) {
    attached = false;
}

void output_attach(const struct positions *positions) {
    streams[0].sent = positions->offsets[0], streams[1].sent = positions->offsets[1];
    reader_waits = positions->reader_waits;
    attached = true;
}

void output_acknowledge(const struct positions *positions) {
    reader_waits = positions->reader_waits;
    for (int number = 0; number < 2; number++) {
        if (positions->offsets[number] >= streams[number].file_end) close_spill_file(&streams[number]);
        buffer_drop(&streams[number].buffer, positions->offsets[number]);
    }
}

bool output_is_attached(void) {
    return attached;
}

bool output_is_open(void) {
    return streams[0].pipe >= 0 || streams[1].pipe >= 0;
}

bool output_is_held_back(void) {
    return streams[0].held_back || streams[1].held_back;
}

/* Says whether a pipe has output that is not yet read, as it may after the container was paused. */
bool output_is_waiting(void) {
    return wait_for(streams[0].pipe, POLLIN, 0) || wait_for(streams[1].pipe, POLLIN, 0);
}

/* What follows may be an answer, or the last of the output, and someone is waiting for it. */
void output_hurry(void) {
    for (int number = 0; number < 2; number++) streams[number].streak = 0, streams[number].rests_until = 0;
}

void output_stop_waiting(void) {
    reader_waits = false;
}

/* Returns when the command last printed. One that is being held back counts as printing. */
void output_count_as_active(void) {
    active_at = now;
}

u64 output_active_at(void) {
    return output_is_held_back() ? now : active_at;
}

u64 output_end(int stream) {
    return streams[stream].buffer.end;
}

/* From now on output is read and dropped, so that a daemon which the command left can still write. */
void output_seal(void) {
    sealed = true;
}

void output_forget(void) {
    sealed = true, attached = false;
    for (struct stream *stream = streams; stream < streams + 2; stream++) {
        close_spill_file(stream);
        buffer_clear(&stream->buffer);
        stream->sent = 0;
    }
}

void output_close(void) {
    close_file(&streams[0].pipe);
    close_file(&streams[1].pipe);
    streams[0].held_back = streams[1].held_back = false;
}
