/* Whatever a label's text is, it stays one label of one sample. */
#include <stdlib.h>

#include "server/front/metrics/exposition.h"
#include "tests/test.h"

static void a_label_stays_text(void **state)
{
    (void)state;
    char *text;
    size_t size;
    FILE *to = open_memstream(&text, &size);
    exposition_sample(to, "a", "user", "x\"} 1\nb{\\\xFF\xC3\xA9", 0x1p53 - 1);
    fclose(to);
    assert_string_equal(text, "a{user=\"x\\\"} 1?b{\\\\?\xC3\xA9\"} 9007199254740991\n");
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_label_stays_text)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
