#include "server/worker/memory/fault.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/log.h"

#define MAX_UNREPORTED 1024 /* later ones are still on the tensors that they marked */

/* To lose a fault would be to pass a wrong result as right. Ending the worker is the lesser harm.
 */
static void *must_reallocate(void *memory, size_t size)
{
    memory = realloc(memory, size);
    if (!memory) {
        log_line(LOG_ERROR, "no memory is left to record an error");
        abort();
    }
    return memory;
}

static bool affords(const account_t *account, size_t bytes)
{
    return !account || account_affords_error(account, bytes);
}

static void charge(const fault_t *fault, int64_t bytes)
{
    if (fault->account)
        account_charge(fault->account, RESOURCE_HOST_MEMORY, bytes);
}

fault_t *fault_create(account_t *account, uint64_t command, const char *command_name,
                      const dev_error_t *cause)
{
    static const char untold[] = "a command failed, and its message was dropped, since the user's "
                                 "handles, graphs and errors are past devd's --user-host-memory: "
                                 "free some";
    dev_error_t named = *cause;
    dev_error_prefix(&named, "%s (command %" PRIu64 "): ", command_name, command);
    dev_text_sanitize(named.message);
    size_t size = strlen(named.message) + 1;
    if (!affords(account, sizeof(fault_t) + size))
        size = 0;
    fault_t *fault = must_reallocate(NULL, sizeof *fault + size);
    *fault = (fault_t){
        .references = 1,
        .account = account ? account_retain(account) : NULL,
        .bytes = sizeof *fault + size,
        .command = command,
        .status = cause->status,
        .message = size ? memcpy(fault + 1, named.message, size) : untold,
    };
    charge(fault, (int64_t)fault->bytes);
    return fault;
}

fault_t *fault_retain(fault_t *fault)
{
    fault->references++;
    return fault;
}

void fault_release(fault_t **fault)
{
    if (*fault && --(*fault)->references == 0) {
        charge(*fault, -(int64_t)(*fault)->bytes);
        account_release(&(*fault)->account);
        free(*fault);
    }
    *fault = NULL;
}

void unreported_init(unreported_t *list)
{
    TAILQ_INIT(&list->faults);
    list->count = 0;
}

void unreported_add(unreported_t *list, fault_t *fault)
{
    if (fault->listed || list->count == MAX_UNREPORTED)
        return;
    fault_retain(fault)->listed = true;
    TAILQ_INSERT_TAIL(&list->faults, fault, link);
    list->count++;
}

void unreported_remove(unreported_t *list, fault_t *fault)
{
    if (!fault->listed)
        return;
    TAILQ_REMOVE(&list->faults, fault, link);
    list->count--;
    fault->listed = false;
    fault_release(&fault);
}

fault_t *unreported_first(const unreported_t *list)
{
    return TAILQ_FIRST(&list->faults);
}

void unreported_clear(unreported_t *list)
{
    for (fault_t *fault = unreported_first(list), *next; fault; fault = next) {
        next = TAILQ_NEXT(fault, link);
        fault->listed = false;
        fault_release(&fault);
    }
    unreported_init(list);
}

size_t marks_in_worker;

static bool meets(const dev_footprint_t *footprint, dev_span_t span)
{
    return dev_footprints_overlap(footprint, &(dev_footprint_t){.span = span});
}

fault_t *marks_find(const marks_t *marks, const dev_footprint_t *bytes)
{
    fault_t *earliest = NULL;
    for (size_t i = 0; i < marks->count; i++) {
        const mark_t *mark = &marks->marks[i];
        if (meets(bytes, mark->span) && dev_footprints_overlap(bytes, &mark->footprint) &&
            (!earliest || mark->fault->command < earliest->command))
            earliest = mark->fault;
    }
    return earliest;
}

static size_t end_of(dev_span_t span)
{
    return span.offset + span.size;
}

static bool has_room(const marks_t *marks, const fault_t *fault)
{
    return !marks->count || (marks->count < MAX_MARKS && affords(fault->account, sizeof(mark_t)));
}

static void append(marks_t *marks, mark_t mark)
{
    marks->marks = must_reallocate(marks->marks, (marks->count + 1) * sizeof *marks->marks);
    marks->marks[marks->count++] = mark;
    marks_in_worker++;
    charge(fault_retain(mark.fault), sizeof(mark_t));
}

/* The last takes its place. */
static void remove_mark(marks_t *marks, size_t index)
{
    charge(marks->marks[index].fault, -(int64_t)sizeof(mark_t));
    marks_in_worker--;
    fault_release(&marks->marks[index].fault);
    marks->marks[index] = marks->marks[--marks->count];
    marks->marks = must_reallocate(marks->marks, DEV_MAX(marks->count, 1) * sizeof(mark_t));
}

static void clear(marks_t *marks, dev_span_t span)
{
    for (size_t i = marks->count; i-- > 0;) {
        mark_t *mark = &marks->marks[i];
        if (!dev_spans_overlap(mark->span, span))
            continue;
        dev_span_t before = {mark->span.offset, 0}, after = {end_of(span), 0};
        before.size = DEV_MAX(span.offset, before.offset) - before.offset;
        after.size = DEV_MAX(end_of(mark->span), after.offset) - after.offset;
        before.size = meets(&mark->footprint, before) ? before.size : 0;
        after.size = meets(&mark->footprint, after) ? after.size : 0;
        if (!before.size && !after.size) {
            remove_mark(marks, i);
        } else if (!before.size || !after.size) {
            mark->span = before.size ? before : after;
        } else if (has_room(marks, mark->fault)) {
            mark->span = before;
            append(marks, (mark_t){after, mark->fault, mark->footprint});
        }
    }
}

void marks_set(marks_t *marks, const dev_footprint_t *bytes, fault_t *fault)
{
    dev_span_t span = bytes->span;
    if (!bytes->level_count)
        clear(marks, span);
    for (size_t i = marks->count; bytes->level_count && i-- > 0;)
        if (dev_footprints_equal(bytes, &marks->marks[i].footprint))
            remove_mark(marks, i);
    if (!fault || !span.size)
        return;
    if (has_room(marks, fault)) {
        append(marks, (mark_t){span, fault, *bytes});
        return;
    }
    mark_t *last = &marks->marks[marks->count - 1];
    size_t end = DEV_MAX(end_of(last->span), end_of(span));
    last->span.offset = DEV_MIN(last->span.offset, span.offset);
    last->span.size = end - last->span.offset;
    last->footprint = (dev_footprint_t){.span = last->span};
}

void marks_destroy(marks_t *marks)
{
    while (marks->count)
        remove_mark(marks, marks->count - 1);
    free(marks->marks);
}
