/* Continues a prompt of token ids, on the daemon at $DEVD_ENDPOINT, and prints ids as they come. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "decoder.h"

static _Noreturn void die(const char *problem)
{
    fprintf(stderr, "generate: %s\n", problem);
    exit(1);
}

static _Noreturn void usage(void)
{
    die("usage: generate [-n TOKENS] [-e END_ID] [-t TEMPERATURE] [-k TOP_K] [-p TOP_P] "
        "[-r PENALTY] [-s SEED] PATH ID...");
}

static void check(dev_status_t status)
{
    if (status != DEV_OK)
        die(decoder_last_error());
}

static double number(const char *text, bool whole)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value <= INT32_MAX) ||
        (whole && value != (int32_t)value)) {
        fprintf(stderr, "generate: \"%s\" is not a %snumber from 0 to %d\n", text,
                whole ? "whole " : "", INT32_MAX);
        exit(1);
    }
    return value;
}

static bool print_token(void *end_id, const int32_t *tokens)
{
    printf("%d\n", tokens[0]);
    fflush(stdout);
    return tokens[0] != *(int32_t *)end_id;
}

int main(int argc, char **argv)
{
    int32_t end_id = -1;
    decoder_options_t options = {.sequences = 1};
    decoder_answer_t answer = {(int[]){0}, 1, 32, .on_tokens = print_token, .context = &end_id};
    for (int option; (option = getopt(argc, argv, "n:e:t:k:p:r:s:")) != -1;) {
        switch (option) {
        case 'n':
            answer.tokens = (int64_t)number(optarg, true);
            break;
        case 'e':
            end_id = (int32_t)number(optarg, true);
            break;
        case 't':
            options.temperature = (float)number(optarg, false);
            break;
        case 'k':
            options.top_k = (int64_t)number(optarg, true);
            break;
        case 'p':
            options.top_p = (float)number(optarg, false);
            break;
        case 'r':
            options.penalty = (float)number(optarg, false);
            break;
        case 's':
            options.seed = (uint64_t)number(optarg, true);
            break;
        default:
            usage();
        }
    }
    int prompt = argc - optind - 1;
    if (prompt < 1 || answer.tokens < 1)
        usage();
    options.context = prompt + answer.tokens - 1;

    decoder_config_t config;
    dev_state_t *weights;
    dev_session_t *session;
    decoder_t *decoder;
    check(decoder_read_files(argv[optind], &config, &weights));
    if (dev_session_open(NULL, &session) != DEV_OK)
        die(dev_last_error());
    check(decoder_open(session, &config, weights, &options, &decoder));
    dev_state_destroy(&weights);

    for (int i = optind + 1; i < argc; i++)
        check(decoder_append(decoder, 0, &(int32_t){(int32_t)number(argv[i], true)}, 1));
    check(decoder_generate(decoder, &answer));

    decoder_close(&decoder);
    dev_session_close(&session);
    return 0;
}
