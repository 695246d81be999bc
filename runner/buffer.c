/* Queues of bytes, addressed by their offset in a stream, in blocks that are taken as they are needed. */
#include "runner.h"

enum { MEMORY_SHARE = 8, BUDGET_MS = 100, MOST_SPARE = MOST_BLOCKS };

static u8 *spare[MOST_SPARE];
static size_t spare_count, fewest_spare, used_count, budget;
static u64 measured_at;

/* Returns how many blocks the buffers may have together: a share of the memory that is free. */
size_t buffer_budget(void) {
    if (!budget || now >= measured_at + BUDGET_MS) {
        u64 blocks = ((free_memory() >> BLOCK_SHIFT) + used_count + spare_count) / MEMORY_SHARE;
        budget = (size_t)MAX(MIN(blocks, MOST_BLOCKS - 1), FEWEST_BLOCKS);
        measured_at = now;
    }
    return budget;
}

static u8 **slot_of(struct buffer *buffer, u64 offset) {
    return &buffer->blocks[(offset >> BLOCK_SHIFT) % MOST_BLOCKS];
}

static void give_back(u8 **slot) {
    if (!*slot) return;
    used_count--;
    if (used_count + spare_count < MAX(budget, (size_t)FEWEST_BLOCKS))
        spare[spare_count++] = *slot;
    else
        deallocate(*slot, BLOCK_SIZE);
    *slot = NULL;
}

/* Returns where the next bytes go, or NULL. The caller moves `end` by what it puts there. */
u8 *buffer_room(struct buffer *buffer, size_t *size, bool within_budget) {
    size_t held = (size_t)((buffer->end >> BLOCK_SHIFT) - (buffer->start >> BLOCK_SHIFT));
    u8 **slot = slot_of(buffer, buffer->end);
    if (held >= MOST_BLOCKS) return NULL;
    if (!*slot) {
        if (within_budget && held >= FEWEST_BLOCKS && used_count >= buffer_budget()) return NULL;
        if (!(*slot = spare_count ? spare[--spare_count] : allocate(BLOCK_SIZE))) return NULL;
        fewest_spare = MIN(fewest_spare, spare_count);
        used_count++;
    }
    *size = BLOCK_SIZE - (size_t)(buffer->end % BLOCK_SIZE);
    return *slot + buffer->end % BLOCK_SIZE;
}

/* Adds bytes that a window has already allowed, so the budget is not asked. */
bool buffer_append(struct buffer *buffer, const u8 *data, size_t size) {
    while (size) {
        size_t room;
        u8 *place = buffer_room(buffer, &room, false);
        if (!place) return false;
        room = MIN(room, size);
        memcpy(place, data, room);
        buffer->end += room, data += room, size -= room;
    }
    return true;
}

/* Returns the bytes from an offset that the buffer holds, as far as the end of their block. */
u8 *buffer_at(struct buffer *buffer, u64 offset, size_t *size) {
    *size = (size_t)MIN(buffer->end - offset, BLOCK_SIZE - offset % BLOCK_SIZE);
    return *slot_of(buffer, offset) + offset % BLOCK_SIZE;
}

void buffer_drop(struct buffer *buffer, u64 offset) {
    offset = MIN(offset, buffer->end);
    if (offset <= buffer->start) return;
    for (u64 block = buffer->start >> BLOCK_SHIFT; block < offset >> BLOCK_SHIFT; block++)
        give_back(slot_of(buffer, block << BLOCK_SHIFT));
    buffer->start = offset;
}

void buffer_clear(struct buffer *buffer) {
    buffer_drop(buffer, buffer->end);
    give_back(slot_of(buffer, buffer->end));
    buffer->start = buffer->end = 0;
}

/* Writes and drops what a descriptor takes now. Returns 0, or an error other than having to wait. */
long buffer_write(struct buffer *buffer, int fd) {
    while (buffer->start < buffer->end) {
        size_t size;
        const u8 *data = buffer_at(buffer, buffer->start, &size);
        long written = SYS(write, fd, data, size);
        if (written <= 0) return must_wait(written) ? 0 : written;
        buffer_drop(buffer, buffer->start + (u64)written);
    }
    return 0;
}

/* Frees the blocks that have not been needed since the last call. Returns whether any others are spare. */
bool buffer_shrink(void) {
    for (; fewest_spare; fewest_spare--) deallocate(spare[--spare_count], BLOCK_SIZE);
    return (fewest_spare = spare_count);
}
