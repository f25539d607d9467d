#include "server/worker/exec/prefetch.h"

#include "server/worker/memory/storage.h"

#define COMMANDS_AHEAD 16
#define CACHE_LINE     64

static void prefetch(const void *record, size_t size)
{
    for (size_t at = 0; at < size; at += CACHE_LINE)
        __builtin_prefetch((const char *)record + at);
    __builtin_prefetch((const char *)record + size - 1);
}

size_t prefetch_operands(const table_t *tensors, const char *commands, size_t size)
{
    void *const *slots[COMMANDS_AHEAD * DEV_MAX_OPERANDS];
    uint64_t last[DEV_MAX_OPERANDS] = {0};
    dev_command_t command;
    size_t count = 0, covered = 0;
    for (int i = 0; i < COMMANDS_AHEAD; i++) {
        size_t bytes = dev_command_read_plain(commands + covered, size - covered, &command);
        if (!bytes)
            break;
        covered += bytes;
        const dev_op_def_t *def = dev_op_def(command.code);
        for (unsigned at = 0; at < (def ? def->operand_count : 2); at++) {
            uint64_t handle = dev_command_operand(&command, at);
            if (handle != last[at] && handle < tensors->capacity)
                __builtin_prefetch(slots[count++] = &tensors->slots[handle]);
            last[at] = handle;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (*slots[i])
            prefetch(*slots[i], offsetof(tensor_t, view.operand.strides));
    for (size_t i = 0; i < count; i++) {
        const tensor_t *tensor = *slots[i];
        if (tensor && tensor->storage)
            prefetch(tensor->storage, sizeof(storage_t));
    }
    return covered;
}
