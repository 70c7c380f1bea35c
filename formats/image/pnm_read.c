/* Netpbm's PBM, PGM and PPM: a header of decimal numbers, and then samples as more of those or as bytes. */
#include "formats/image/codec.h"

enum { LARGEST_SAMPLE = 65535 };

typedef struct {
    const uint8_t *next, *end;
    bool is_text, is_bitmap;
    int64_t channels, width, height, largest;
} portable_map;

static bool is_space(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* -1 if there is none. */
static int64_t take_number(portable_map *m, int most_digits)
{
    for (bool in_comment = false; m->next < m->end && (in_comment || is_space(*m->next) || *m->next == '#'); m->next++)
        in_comment = *m->next == '#' || (in_comment && *m->next != '\n' && *m->next != '\r');
    int64_t number = -1;
    for (; most_digits > 0 && m->next < m->end && *m->next >= '0' && *m->next <= '9'; most_digits--)
        number = skf__min(skf__max(number, 0) * 10 + (*m->next++ - '0'), INT32_MAX);
    return number;
}

static bool read_header(const skf__image_reader *reader, portable_map *m)
{
    const uint8_t *file = reader->file.data;
    const int kind = file[1] - '1';
    *m = (portable_map){file + 2, file + reader->file_size, kind < 3, kind % 3 == 0, .channels = kind % 3 == 2 ? 3 : 1};
    m->width = take_number(m, INT32_MAX);
    m->height = take_number(m, INT32_MAX);
    m->largest = m->is_bitmap ? 1 : take_number(m, INT32_MAX);
    if (m->width < 0 || m->height < 0 || m->largest < 1 || m->largest > LARGEST_SAMPLE || m->next == m->end ||
        !is_space(*m->next++))
        return skf__image_damaged(reader, "its header is not valid");
    return true;
}

/* Of one row: exactly, or at least if it is text. */
static int64_t row_bytes(const portable_map *m)
{
    if (m->is_text)
        return m->width * m->channels;
    return m->is_bitmap ? (m->width + 7) / 8 : m->width * m->channels * (m->largest > 255 ? 2 : 1);
}

/* A bitmap's 1 is black, and so its level is 0. */
static int64_t take_sample(portable_map *m, const uint8_t *row, int64_t i)
{
    if (m->is_text) {
        const int64_t number = take_number(m, m->is_bitmap ? 1 : INT32_MAX);
        return m->is_bitmap ? 1 - number : number;
    }
    return m->is_bitmap ? ~row[i / 8] >> (7 - i % 8) & 1 : m->largest > 255 ? row[2 * i] << 8 | row[2 * i + 1] : row[i];
}

static bool decode_samples(const skf__image_reader *reader, portable_map *m, uint8_t *pixels)
{
    const int64_t length = m->width * m->channels;
    const size_t copies = (size_t)(3 / m->channels);
    const uint8_t *row = m->next;
    if (!m->is_text && m->channels == 3 && m->largest == 255) {
        memcpy(pixels, row, (size_t)(length * m->height));
        return true;
    }
    for (int64_t y = 0, at = 0; y < m->height; y++, row += row_bytes(m))
        for (int64_t i = 0; i < length; i++, at++) {
            const int64_t sample = take_sample(m, row, i);
            if (sample < 0 || sample > m->largest)
                return skf__image_damaged(reader, "a sample is missing, or above the header's largest");
            const int64_t level = m->largest == 255 ? sample : (sample * 255 + m->largest / 2) / m->largest;
            if (reader->holds_labels)
                ((int32_t *)pixels)[at] = (int32_t)sample;
            for (size_t c = 0; !reader->holds_labels && c < copies; c++)
                pixels[(size_t)at * copies + c] = (uint8_t)level;
        }
    return true;
}

bool skf__pnm_decode(skf__image_reader *reader, skf__box *box)
{
    portable_map m;
    if (!read_header(reader, &m))
        return false;
    if (!box)
        return skf__image_accept(
            reader, m.width, m.height,
            m.next - (const uint8_t *)reader->file.data + row_bytes(&m) * skf__min(m.height, SKF__IMAGE_MAX_PIXELS), 1);
    if (reader->wants_labels && m.channels == 3 && m.largest != 255)
        return skf__image_unsupported(reader, "several channels that are not of 8 bits, which are no labels");
    uint8_t *pixels = skf__image_frame(reader, box, m.channels == 1);
    return pixels && decode_samples(reader, &m, pixels);
}
