/* Splits a stream into frames, and a frame into its fields. Nothing here trusts a length that it is given. */
#include "runner.h"

enum { READ_SIZE = 128 << 10 };

/* Moves a frame that is not yet whole to the front, and returns how much to read after it. */
size_t frames_make_room(struct frame_reader *reader) {
    if (reader->start) {
        memmove(reader->data, reader->data + reader->start, reader->end - reader->start);
        reader->end -= reader->start;
        reader->start = 0;
    }
    return MIN(sizeof reader->data - reader->end, (size_t)READ_SIZE);
}

long frames_read(struct frame_reader *reader, int fd) {
    size_t room = frames_make_room(reader);
    long count = SYS(read, fd, reader->data + reader->end, room);
    if (count > 0) reader->end += (size_t)count;
    return count;
}

/* The payload is good until the next read. */
enum frame_result frames_next(struct frame_reader *reader, u8 *type, struct cursor *payload) {
    struct cursor rest = {reader->data + reader->start, reader->end - reader->start};
    u32 header;
    if (!take(&rest, &header, sizeof header)) return FRAME_INCOMPLETE;
    size_t size = header >> 8;
    if (size > LARGEST_FRAME) return FRAME_BAD;
    if (size > rest.left) return FRAME_INCOMPLETE;
    *type = (u8)header;
    *payload = (struct cursor){rest.at, size};
    reader->start += HEADER_SIZE + size;
    return FRAME_WHOLE;
}

u32 frame_header(u8 type, size_t size) {
    return (u32)size << 8 | type;
}

bool take(struct cursor *cursor, void *value, size_t size) {
    if (size > cursor->left) return false;
    memcpy(value, cursor->at, size);
    cursor->at += size, cursor->left -= size;
    return true;
}

/* Returns NULL unless a NUL ends the string within the payload. */
const char *take_string(struct cursor *cursor) {
    const char *text = (const char *)cursor->at;
    for (size_t length = 0; length < cursor->left; length++) {
        if (text[length]) continue;
        cursor->at += length + 1, cursor->left -= length + 1;
        return text;
    }
    return NULL;
}

static bool take_list(struct cursor *cursor, u32 count, struct cursor *list) {
    *list = *cursor;
    while (count--)
        if (!take_string(cursor)) return false;
    list->left -= cursor->left;
    return true;
}

bool parse_launch(struct cursor payload, struct launch *launch) {
    struct start *options = &launch->options;
    return take(&payload, options, sizeof *options) && options->argument_count &&
           (launch->directory = take_string(&payload)) && (launch->held_folder = take_string(&payload)) &&
           take_list(&payload, options->argument_count, &launch->arguments) &&
           take_list(&payload, options->variable_count, &launch->variables) &&
           take_list(&payload, options->spill_folder_count, &launch->spill_folders) && !payload.left;
}
