/* A stdio stream over an atomic file, and checks of UTF-8. */
#include "core/files/text_file.h"

#include "core/files/atomic_file.h"

#include <string.h>

static ssize_t write_chunk(void *file, const char *data, size_t bytes)
{
    return skf_error() == SKF_OK && skf__atomic_write(file, data, bytes) ? (ssize_t)bytes : 0;
}

bool skf__write_text(const char *path, void (*print)(FILE *out, const void *subject), const void *subject,
                     const char *who)
{
    skf__atomic_file file;
    if (!skf__atomic_open(&file, path, who))
        return false;
    FILE *out = fopencookie(&file, "w", (cookie_io_functions_t){.write = write_chunk});
    if (out)
        print(out, subject);
    if (!out || fclose(out) != 0)
        skf__raise(SKF_ENOMEM, who, "out of host memory for writing %s", path);
    return skf__atomic_close(&file, true);
}

char *skf__after_byte_order_mark(char *text)
{
    return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? text + 3 : text;
}

int skf__utf8_length(const char *character)
{
    const unsigned char *text = (const unsigned char *)character;
    static const uint32_t smallest[] = {0, 1, 0x80, 0x800, 0x10000};
    const int length = *text < 0x80 ? 1 : *text < 0xC0 ? 0 : *text < 0xE0 ? 2 : *text < 0xF0 ? 3 : *text < 0xF8 ? 4 : 0;
    uint32_t code = length == 1 ? *text : *text & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    return code >= smallest[length] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF) ? length : 0;
}

int skf__printable_length(const char *character)
{
    const unsigned char *text = (const unsigned char *)character;
    const bool is_control = *text < 0x20 || *text == 0x7F || (*text == 0xC2 && text[1] < 0xA0);
    return is_control ? 0 : skf__utf8_length(character);
}

void skf__print_escaped(FILE *out, const char *text)
{
    while (*text) {
        const size_t length = (size_t)skf__printable_length(text);
        if (*text == '"' || *text == '\\')
            fputc('\\', out);
        fwrite(length ? text : "?", 1, length ? length : 1, out);
        text += length ? length : 1;
    }
}
