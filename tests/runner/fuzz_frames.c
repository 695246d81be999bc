/* libFuzzer's target for frames.c. The first byte chooses how the rest is cut into reads. */
#include "runner.h"

void *malloc(size_t size);
void free(void *memory);
_Noreturn void abort(void);

static struct frame_reader reader;

static void require(bool condition) {
    if (!condition) abort();
}

/* Returns the size of a list, which must hold exactly so many strings. */
static size_t walk(struct cursor list, u32 count) {
    size_t size = 0;
    while (count--) {
        const char *text = take_string(&list);
        require(text);
        size += strlen(text) + 1;
    }
    require(!list.left);
    return size;
}

/* In memory of its own, a payload has edges that ASan guards. */
static void check_launch(struct cursor payload) {
    struct launch launch;
    u8 *copy = malloc(payload.left);
    memcpy(copy, payload.at, payload.left);
    if (parse_launch((struct cursor){copy, payload.left}, &launch)) {
        size_t size = sizeof launch.options + strlen(launch.directory) + 1 + strlen(launch.held_folder) + 1;
        size += walk(launch.arguments, launch.options.argument_count);
        size += walk(launch.variables, launch.options.variable_count);
        size += walk(launch.spill_folders, launch.options.spill_folder_count);
        require(launch.options.argument_count && size == payload.left);
    }
    free(copy);
}

static size_t size_in(const u8 *header) {
    return (size_t)(header[1] | header[2] << 8 | header[3] << 16);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size) {
    if (!size) return 0;
    size_t step = data[0] + 1u, fed = 1, parsed = 1;
    reader.start = reader.end = 0;
    check_launch((struct cursor){data, size});
    while (fed < size) {
        size_t room = frames_make_room(&reader), count = MIN(MIN(step, room), size - fed);
        require(room);
        memcpy(reader.data + reader.end, data + fed, count);
        reader.end += count, fed += count;

        u8 type;
        struct cursor payload;
        enum frame_result result;
        while ((result = frames_next(&reader, &type, &payload)) == FRAME_WHOLE) {
            require(type == data[parsed] && payload.left == size_in(data + parsed));
            require(!memcmp(payload.at, data + parsed + HEADER_SIZE, payload.left));
            parsed += HEADER_SIZE + payload.left;
            check_launch(payload);
        }
        bool has_header = fed - parsed >= HEADER_SIZE;
        require((result == FRAME_BAD) == (has_header && size_in(data + parsed) > LARGEST_FRAME));
        if (result == FRAME_BAD) break;
        require(!has_header || fed - parsed - HEADER_SIZE < size_in(data + parsed));
    }
    return 0;
}
