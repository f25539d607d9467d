#include "server/prober.h"

#include <stdlib.h>
#include <unistd.h>

#include "server/control.h"
#include "server/log.h"
#include "server/spawn.h"

int prober_main(const char *kind)
{
    int fds[CONTROL_MAX_FDS];
    backend_choice_t choice;
    dev_error_t err;
    prober_page_t *page;
    int control = spawn_adopt("devd-probe");
    if (control < 0 || control_receive(control, fds, NULL) != 1 ||
        backend_parse_name(kind, &choice, &err) != DEV_OK ||
        !(page = shared_page_attach(fds[0], sizeof *page))) {
        log_line(LOG_ERROR, PROBER_FLAG " is for devd's own use");
        return EXIT_FAILURE;
    }
    probe_step(&page->report, "looking for the driver");
    choice.backend->probe(&page->report);
    page->finished = true;
    _exit(EXIT_SUCCESS); /* a vendor's destructors are one more chance to crash or hang */
}
