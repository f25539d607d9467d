/* Prints the code and the name of each command and op in the protocol's tables. */
#include <stdio.h>
#include <string.h>

#include "proto/wire/command.h"

int main(void)
{
    const char *unknown = dev_command_name(0);
    for (unsigned code = 1; code <= UINT16_MAX; code++)
        if (strcmp(dev_command_name(code), unknown) != 0)
            printf("%u %s\n", code, dev_command_name(code));
    return 0;
}
