/* Fuzzes the reading of a text dataset's records, in each encoding and format. */
#include "data/text/records.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

bool fuzz_seed(int index, const char *path)
{
    static const char *const texts[] = {
        "one line\r\n\r\nand \xc3\xa9\n",
        "\xef\xbb\xbf{\"text\": \"a\\u00e9\", \"label\": 1}\n\n{\"text\": \"b\", \"label\": \"c\"}",
        "[{\"prompt\": \"a\", \"completion\": \"b\"},\n {\"text\": \"c\"}]"};
    FILE *file = index < 6 ? fopen(path, "wb") : NULL;
    if (!file)
        return false;
    const bool is_wide = index % 2;
    fputs(is_wide ? "\xff\xfe" : "", file);
    for (const char *at = texts[index / 2]; *at; at++)
        fwrite((const char[]){*at, 0}, 1, 1 + is_wide, file);
    return fclose(file) == 0;
}

static bool take(const skf__text_record *record, void *user)
{
    (void)user;
    if (strnlen(record->text, record->bytes) != record->bytes || record->prompt_bytes > record->bytes)
        abort();
    return true;
}

/* Every seed is valid in the way that comes last. */
void fuzz_read(const char *path)
{
    const skf_dataset_text_options ways[] = {
        {.format = SKF_TEXT_JSON, .classify = true}, {.format = SKF_TEXT_AUTO}, {.format = SKF_TEXT_LINES}};
    for (size_t i = 0; i < SKF__COUNT(ways) && skf_error() != SKF_ENOMEM; i++) {
        skf_error_clear();
        skf__read_records(path, &ways[i], take, NULL, "fuzz");
    }
}
