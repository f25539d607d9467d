/* Text for standard output, in case Ctrl-C, SIGTERM or SIGHUP ends the process. */
#ifndef DEVCTL_CLI_OUTPUT_EXIT_TEXT_H
#define DEVCTL_CLI_OUTPUT_EXIT_TEXT_H

/* Takes `text`, from malloc(), in place of the last. NULL is none. After writing it, the signal
 * takes the course that it had before, so that course must not change until the text is NULL. */
void ctl_exit_text_set(char *text);

#endif
