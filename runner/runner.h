/* What each of the runner's files offers to the others. docs/architecture.md describes the whole. */
#pragma once

#include "protocol.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define NEVER UINT64_MAX

enum { PATH_SIZE = 4352, ADDRESS_SIZE = 100 };

/* system.c */
u64 clock_ms(void);
_Noreturn void leave(int status);
void *allocate(size_t size);
void deallocate(void *memory, size_t size);
void discard_pages(void *memory, size_t size);
int open_file(const char *path, int flags);
void close_file(int *fd);
void set_nonblocking(int fd);
bool must_wait(long result);
bool wait_for(int fd, short events, int milliseconds);
bool write_all(int fd, const void *data, size_t size);
size_t read_file(const char *path, char *text, size_t capacity);
const char *find_text(const char *text, size_t size, const char *wanted);
bool starts_with(const char *text, const char *prefix);
bool append(char *text, size_t capacity, const char *more);
void append_number(char *text, size_t capacity, u32 number);
u64 parse_number(const char *text);

/* frames.c */
struct cursor {
    const u8 *at;
    size_t left;
};

struct frame_reader {
    size_t start, end;
    _Alignas(65536) u8 data[HEADER_SIZE + LARGEST_FRAME];
};

struct launch {
    struct start options;
    const char *directory, *held_folder;
    struct cursor arguments, variables, spill_folders;
};

enum frame_result { FRAME_INCOMPLETE, FRAME_WHOLE, FRAME_BAD };

size_t frames_make_room(struct frame_reader *reader);
long frames_read(struct frame_reader *reader, int fd);
enum frame_result frames_next(struct frame_reader *reader, u8 *type, struct cursor *payload);
u32 frame_header(u8 type, size_t size);
bool take(struct cursor *cursor, void *value, size_t size);
const char *take_string(struct cursor *cursor);
bool parse_launch(struct cursor payload, struct launch *launch);

/* main.c */
typedef void handler(void *context);
extern u64 now;
void watch(int fd, short events, handler *on_ready, void *context);
void wake_at(u64 time);

/* orders.c */
bool obey(u8 type, struct cursor payload);
void greet(bool left_file);
void send_ready(void);
void send_environment(const char *path);
bool should_exit(void);

/* link.c */
void link_open(int input, int output);
void link_drop(void);
void link_step(void);
bool link_is_up(void);
bool link_is_clear(void);
u64 link_heard_at(void);
void link_send(u8 type, const void *head, size_t head_size, const void *body, size_t body_size);
void link_widen(int size);
void link_flush(void);
void link_shrink(void);

/* peers.c */
u64 siphash(const u8 key[KEY_SIZE], const u8 *data, size_t size);
int listen_at(const char *address);
int connect_to(const char *address);
bool peer_is_near(int fd, struct peer_credentials *peer);
bool peers_listen(const u8 key[KEY_SIZE], const char *address);
void peers_close(void);
void peers_step(void);
int peers_sign_in(const u8 key[KEY_SIZE], const char *address);
_Noreturn void peers_relay(int peer);

/* limits.c */
u64 free_memory(void);
u64 count_oom_kills(void);

/* buffer.c */
enum { BLOCK_SHIFT = 16, BLOCK_SIZE = 1 << BLOCK_SHIFT, MOST_BLOCKS = 256, FEWEST_BLOCKS = 4 };

struct buffer {
    u64 start, end;
    u8 *blocks[MOST_BLOCKS];
};

size_t buffer_budget(void);
u8 *buffer_room(struct buffer *buffer, size_t *size, bool within_budget);
bool buffer_append(struct buffer *buffer, const u8 *data, size_t size);
u8 *buffer_at(struct buffer *buffer, u64 offset, size_t *size);
void buffer_drop(struct buffer *buffer, u64 offset);
void buffer_clear(struct buffer *buffer);
long buffer_write(struct buffer *buffer, int fd);
bool buffer_shrink(void);

/* output.c */
void output_open(const struct launch *launch, int stdout_fd, int stderr_fd);
void output_step(void);
void output_pause(void);
void output_attach(const struct positions *positions);
void output_acknowledge(const struct positions *positions);
bool output_is_attached(void);
bool output_is_open(void);
bool output_is_held_back(void);
bool output_is_waiting(void);
void output_hurry(void);
void output_stop_waiting(void);
u64 output_active_at(void);
void output_count_as_active(void);
u64 output_end(int stream);
void output_seal(void);
void output_forget(void);
void output_close(void);

/* command.c */
struct command {
    int pid, input, outputs[2], report;
};

struct report {
    u32 failure, error;
};

struct report command_start(const struct launch *launch, struct command *command);
void command_resize(int terminal, struct window window);

/* processes.c */
u64 process_birth(int pid);
bool descendants_are_busy(void);
bool signal_descendants(int signal, char names[NAMES_SIZE]);
void signal_job(int leader, int group, int signal);
void find_processes(const struct find *wanted, const char *entry, struct found *found);

/* run.c */
bool run_prepare(void);
bool run_start(const struct launch *launch);
bool run_take_input(u64 offset, struct cursor data);
void run_end_input(void);
void run_resize(struct window window);
void run_stop(u32 cause);
void run_report(void);
void run_release(void);
void run_link_dropped(void);
void run_step(void);
bool run_is_held(void);
bool run_has_processes(void);

/* channels.c */
bool channels_dial(u32 number, struct cursor address);
bool channels_listen(int descriptor, const char *address, struct cursor content);
bool channels_obey(u8 type, u32 number, struct cursor payload);
bool channels_in_use(void);
void channels_step(void);
void channels_drop(void);
void channels_stop_listening(void);

/* netlink.c */
int netlink_exchange(int protocol, const char *hex);

/* bridge.c */
int bridge_client(const char *address, int runner_pid);
