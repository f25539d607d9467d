/* A page resumes from a name, not a number, so a module that is dropped meanwhile hides no other.
 * One with many users continues on the next page. */
#include "server/store/registry.h"

#include <string.h>

#include "proto/wire/wire.h"

#define ROW_USERS 256
#define ROW_BYTES 160 /* but for its strings */

typedef struct {
    const published_t *module;
    size_t first_user, user_count;
} row_t;

static row_t row_of(const published_t *module, const char *after_user)
{
    size_t first = 0;
    while (after_user && first < module->attacher_count &&
           strcmp(module->attachers[first].user, after_user) <= 0)
        first++;
    return (row_t){module, first, DEV_MIN(module->attacher_count - first, ROW_USERS)};
}

static bool is_cut(row_t row)
{
    return row.first_user + row.user_count < row.module->attacher_count;
}

static size_t row_bytes(row_t row)
{
    return ROW_BYTES + sizeof row.module->about + strlen(row.module->detail) +
           row.user_count * sizeof(attacher_t);
}

static void pack_row(row_t row, dev_writer_t *answer)
{
    static const char *const states[] = {"ready", "restoring", "failed"};
    static const char *const durabilities[] = {"volatile", "stored", "kept"};
    const published_t *module = row.module;
    size_t sessions = 0;
    for (size_t i = 0; i < module->attacher_count; i++)
        sessions += module->attachers[i].sessions;
    msgpack_pack_map(&answer->packer, 10);
    dev_writer_key_string(answer, "name", module->about.name);
    dev_writer_key_string(answer, "device", module->about.device);
    dev_writer_key_string(answer, "owner", module->about.owner);
    dev_writer_key_string(answer, "state", states[module->state]);
    dev_writer_key_string(answer, "durability", durabilities[module->durability]);
    dev_writer_key_string(answer, "detail", module->detail);
    dev_writer_key_integer(answer, "tensors", module->about.tensors);
    dev_writer_key_integer(answer, "bytes", module->about.bytes);
    dev_writer_key_integer(answer, "sessions", sessions);
    dev_writer_string(answer, "users");
    msgpack_pack_array(&answer->packer, row.user_count);
    for (size_t i = 0; i < row.user_count; i++)
        dev_writer_string(answer, module->attachers[row.first_user + i].user);
}

void registry_list(const registry_t *registry, const store_cursor_t *after, dev_writer_t *answer)
{
    row_t rows[DEV_MAX_BODY / (ROW_BYTES + sizeof(record_head_t))];
    size_t count = 0, bytes = ROW_BYTES, next = registry_seek(registry, after->name, after->device);
    bool more = false;
    for (; next < registry->count && !more; next++) {
        const published_t *module = registry->modules[next];
        bool begun = strcmp(module->about.name, after->name) == 0 &&
                     strcmp(module->about.device, after->device) == 0;
        row_t row = row_of(module, begun ? after->user : NULL);
        if (begun && !row.user_count)
            continue;
        more = (bytes += row_bytes(row)) > DEV_MAX_BODY;
        if (more)
            break;
        rows[count++] = row;
        more = is_cut(row);
    }
    msgpack_pack_map(&answer->packer, 2);
    dev_writer_key_integer(answer, "more", more);
    dev_writer_string(answer, "modules");
    msgpack_pack_array(&answer->packer, count);
    for (size_t i = 0; i < count; i++)
        pack_row(rows[i], answer);
}
