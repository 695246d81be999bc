/* Finds processes in /proc and signals them. A run's processes are exactly the runner's descendants. */
#include "runner.h"

enum { MOST_PROCESSES = 1 << 18, ENVIRONMENT_SIZE = 4 << 20 };

struct process {
    int pid, parent, group;
    u32 depth; /* from 1 for a chosen one, counted down from the first of its line that was chosen */
    u64 birth;
    char state, name[16];
};

static struct process *table;
static size_t count;
static u32 deepest;

static void proc_path(char path[48], int pid, const char *file) {
    path[0] = 0;
    append(path, 48, "/proc/");
    append_number(path, 48, (u32)pid);
    append(path, 48, file);
}

static bool read_process(int pid, struct process *process) {
    char path[48], text[1024];
    proc_path(path, pid, "/stat");
    size_t size = read_file(path, text, sizeof text), end = size;
    while (end && text[end] != ')') end--; /* the name may hold anything, so it ends at the last one */
    const char *name = find_text(text, end, "(");
    if (!name || end + 2 >= size) return false;
    *process = (struct process){.pid = pid, .state = text[end + 2]};
    memcpy(process->name, name, MIN((size_t)(text + end - name), sizeof process->name - 1));
    u64 threads = 0;
    for (size_t at = end + 1, field = 2; at < size; at++) {
        if (text[at] != ' ') continue;
        field++;
        if (field == 4) process->parent = (int)parse_number(text + at);
        if (field == 5) process->group = (int)parse_number(text + at);
        if (field == 20) threads = parse_number(text + at);
        if (field == 22) process->birth = parse_number(text + at);
    }
    if (process->state == 'Z' && threads > 1) process->state = 'S'; /* only its first thread has ended */
    return true;
}

/* Returns when a process began, which tells it from a later one with the same number. */
u64 process_birth(int pid) {
    struct process process;
    return read_process(pid, &process) ? process.birth : 0;
}

static bool is_alive(const struct process *process) {
    return process->state != 'Z' && process->state != 'X';
}

static void list_processes(void) {
    struct entry {
        u64 inode, offset;
        u16 size;
        u8 type;
        char name[];
    };
    _Alignas(8) char entries[4096];
    int folder = open_file("/proc", O_RDONLY | O_DIRECTORY);
    count = deepest = 0;
    table = allocate(MOST_PROCESSES * sizeof *table);
    for (long size; table && (size = SYS(getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size; at += ((struct entry *)(entries + at))->size) {
            int pid = (int)parse_number(((struct entry *)(entries + at))->name);
            if (pid && count < MOST_PROCESSES && read_process(pid, &table[count])) count++;
        }
    }
    close_file(&folder);
}

static void forget_processes(void) {
    deallocate(table, MOST_PROCESSES * sizeof *table);
}

/* /proc lists processes in the order of their numbers. */
static struct process *look_up(int pid) {
    for (size_t low = 0, high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (table[middle].pid == pid) return &table[middle];
        if (table[middle].pid < pid)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

/* Adds the children of `ancestor`, and all descendants of those and of the processes already chosen. */
static void choose_descendants(int ancestor) {
    for (bool grown = true; grown;) {
        grown = false;
        for (struct process *process = table; process < table + count; process++) {
            struct process *parent = look_up(process->parent);
            u32 depth = parent && parent->depth ? parent->depth + 1 : ancestor && process->parent == ancestor;
            if (depth > process->depth && depth <= count) process->depth = depth, grown = true;
            deepest = MAX(deepest, process->depth);
        }
    }
}

static void list_own_descendants(void) {
    list_processes();
    choose_descendants((int)SYS(getpid));
}

static u32 name_chosen(char names[NAMES_SIZE]) {
    u32 chosen = 0;
    names[0] = 0;
    for (struct process *process = table; process < table + count; process++) {
        if (!process->depth || !is_alive(process)) continue;
        char name[48] = "";
        append(name, sizeof name, chosen++ ? ", " : "");
        append_number(name, sizeof name, (u32)process->pid);
        append(name, sizeof name, " ");
        append(name, sizeof name, process->name);
        append(names, NAMES_SIZE, name);
    }
    return chosen;
}

/* Signals parents first: a script that waits for a child would otherwise go on before its own turn came.
 * A whole group takes one call, which no fork can slip past. Returns whether any living process got it. */
static bool signal_chosen(int signal, bool by_group) {
    bool reached = false;
    int own_group = (int)SYS(getpgid, 0);
    for (u32 depth = 1; depth <= deepest; depth++) {
        for (struct process *process = table; process < table + count; process++) {
            if (process->depth != depth || !is_alive(process) || process->group < 0) continue;
            int group = process->group;
            if (!by_group || group <= 1 || group == own_group) {
                reached |= SYS(kill, process->pid, signal) == 0;
                continue;
            }
            for (struct process *member = table; member < table + count; member++) {
                if (member->group != group) continue;
                reached |= is_alive(member) && SYS(kill, member->pid, 0) == 0;
                member->group = -1;
            }
            SYS(kill, -group, signal);
        }
    }
    return reached;
}

bool descendants_are_busy(void) {
    bool busy = false;
    list_own_descendants();
    for (size_t at = 0; at < count; at++)
        busy |= table[at].depth && (table[at].state == 'R' || table[at].state == 'D');
    forget_processes();
    return busy;
}

/* Names those that are alive, and returns whether this user could signal any of them. */
bool signal_descendants(int signal, char names[NAMES_SIZE]) {
    list_own_descendants();
    name_chosen(names);
    bool reached = signal_chosen(signal, true);
    forget_processes();
    return reached;
}

/* Signals a shell and the job in its foreground, as far as they are still among the descendants. */
void signal_job(int leader, int group, int signal) {
    list_own_descendants();
    for (struct process *process = table; process < table + count; process++)
        if (process->pid != leader && process->group != group) process->depth = 0;
    signal_chosen(signal, false);
    forget_processes();
}

static bool has_entry(int pid, const char *entry, char *text) {
    char path[48];
    proc_path(path, pid, "/environ");
    size_t size = read_file(path, text, ENVIRONMENT_SIZE), length = strlen(entry);
    for (size_t at = 0; at + length <= size; at += strlen(text + at) + 1)
        if (!memcmp(text + at, entry, length + 1)) return true;
    return false;
}

/* Serves a run whose own runner is dead, or may not signal what has become another user's. */
void find_processes(const struct find *wanted, const char *entry, struct found *found) {
    char *text = entry[0] ? allocate(ENVIRONMENT_SIZE) : NULL;
    list_processes();
    for (size_t at = 0; text && at < count; at++) table[at].depth = has_entry(table[at].pid, entry, text);
    deallocate(text, ENVIRONMENT_SIZE);
    struct process *root = look_up((int)wanted->pid);
    found->has_itself = root && root->birth == wanted->birth && is_alive(root);
    if (found->has_itself && wanted->includes_itself) root->depth = 1;
    choose_descendants(found->has_itself ? root->pid : 0);
    found->count = name_chosen(found->names);
    if (wanted->signal) signal_chosen((int)wanted->signal, false);
    forget_processes();
}
