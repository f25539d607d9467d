/* Takes MODULES and DROP_MODULE. store_link_on_input() sends the store's answers. */
#ifndef DEV_SERVER_FRONT_MODULES_H
#define DEV_SERVER_FRONT_MODULES_H

#include "server/front/requests.h"

request_handler_t modules_answer_list, modules_answer_drop;

#endif
