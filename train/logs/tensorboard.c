/* TensorBoard's event files: protobuf messages, each framed by its length and two checksums. */
#include "core/memory.h"
#include "formats/protobuf.h"
#include "train/logs/event.pb-c.h"
#include "train/logs/metrics.h"

#include <endian.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4, SESSION_START = 1 };

/* CRC-32C, rotated and offset as the record format asks, stored after the bytes that it covers. */
static void append_checksum(uint8_t *data, size_t bytes)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < bytes; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    crc = ~crc;
    const uint32_t masked = htole32((crc >> 15 | crc << 17) + 0xA282EAD8U);
    memcpy(data + bytes, &masked, sizeof masked);
}

static bool write_event(const skf__log_file *file, const Skf__Board__Event *event, const char *who)
{
    const size_t bytes = skf__board__event__get_packed_size(event), total = LENGTH_BYTES + bytes + 2 * CHECKSUM_BYTES;
    uint8_t *record = skf__malloc(total);
    if (!record)
        return false;
    const uint64_t length = htole64(bytes);
    memcpy(record, &length, sizeof length);
    append_checksum(record, LENGTH_BYTES);
    uint8_t *message = record + LENGTH_BYTES + CHECKSUM_BYTES;
    append_checksum(message, skf__board__event__pack(event, message));
    const bool ok = skf__log_file_append(file, record, total, who);
    skf__free(record);
    return ok;
}

bool skf__events_open(skf__log_file *file, const char *folder, int64_t resume_step, double time, const char *who)
{
    /* TensorBoard reads a folder's files in the order of their names. */
    const long long microseconds = (long long)(time * 1e6);
    Skf__Board__Event event = SKF__BOARD__EVENT__INIT;
    event.wall_time = time;
    event.file_version = "brain.Event:2";
    if (!skf__require_protobuf(who) ||
        !skf__format_path(file->path, who, "%s/events.out.tfevents.%010lld.%06lld.%ld", folder, microseconds / 1000000,
                          microseconds % 1000000, (long)getpid()) ||
        !skf__log_file_open(file, who) || !write_event(file, &event, who))
        return false;
    Skf__Board__Session session = SKF__BOARD__SESSION__INIT;
    session.status = SESSION_START;
    event.file_version = NULL;
    event.session = &session;
    event.step = resume_step;
    /* A start purges later steps, except that TensorBoard takes a run's first start for its beginning. */
    for (int starts = 0; resume_step > 0 && starts < 2; starts++)
        if (!write_event(file, &event, who))
            return false;
    return true;
}

bool skf__events_add(const skf__log_file *file, const skf__metric *metric, const char *who)
{
    Skf__Board__Value value = SKF__BOARD__VALUE__INIT;
    Skf__Board__Image image = SKF__BOARD__IMAGE__INIT;
    value.tag = (char *)metric->tag;
    value.has_scalar = !metric->image;
    value.scalar = (float)metric->value;
    if (metric->image) {
        image.height = metric->image->height;
        image.width = metric->image->width;
        image.channels = metric->image->channels;
        image.png = (ProtobufCBinaryData){metric->image->bytes, metric->image->data};
        value.image = &image;
    }
    Skf__Board__Summary summary = SKF__BOARD__SUMMARY__INIT;
    summary.value = &value;
    Skf__Board__Event event = SKF__BOARD__EVENT__INIT;
    event.wall_time = metric->time;
    event.step = metric->step;
    event.summary = &summary;
    return write_event(file, &event, who);
}
