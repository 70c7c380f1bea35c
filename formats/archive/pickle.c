/* The stack machine of Python's pickles, without the imports and calls by which one could run code. */
#include "formats/archive/pickle.h"

#include "core/memory.h"

#include <stdio.h>

/* Python's names for the instructions. */
enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    POP = '0',
    POP_MARK = '1',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2,
    TUPLE3,
    NEWTRUE,
    NEWFALSE,
    LONG1,
    LONG4,
    SHORT_BINUNICODE,
    BINUNICODE8,
    BINBYTES8,
    EMPTY_SET,
    ADDITEMS,
    FROZENSET,
    NEWOBJ_EX,
    STACK_GLOBAL,
    MEMOIZE,
    FRAME,
    BYTEARRAY8,
};

/* The bytes of the number that follows an instruction. */
static const uint8_t operand_bytes[256] = {
    [BININT1] = 1,    [SHORT_BINBYTES] = 1, [SHORT_BINSTRING] = 1, [SHORT_BINUNICODE] = 1, [BINGET] = 1,
    [BINPUT] = 1,     [PROTO] = 1,          [LONG1] = 1,           [BININT2] = 2,          [BININT] = 4,
    [BINBYTES] = 4,   [BINSTRING] = 4,      [BINUNICODE] = 4,      [LONG_BINGET] = 4,      [LONG_BINPUT] = 4,
    [LONG4] = 4,      [BINFLOAT] = 8,       [BINUNICODE8] = 8,     [BINBYTES8] = 8,        [FRAME] = 8,
    [BYTEARRAY8] = 8,
};

enum { MARKED = -1, FIRST_READ = 1 << 16 };

typedef struct {
    skf__pickle *pickle;
    int32_t *stack; /* values, and MARKED */
    size_t depth, stack_room;
    int32_t *memo; /* values, or -1 */
    size_t memo_count, memo_room;
} machine;

static bool damaged(const skf__pickle *p, const char *cause)
{
    return skf__fail(SKF_EFORMAT, p->file->who, "%s has a damaged pickle: %s, at its byte %zu", p->file->path, cause,
                     p->position);
}

static bool within_limit(const skf__pickle *p, size_t count)
{
    return count < SKF__PICKLE_MAX_VALUES ||
           skf__fail(SKF_ELIMIT, p->file->who, "%s has a pickle of more than the limit of %d values", p->file->path,
                     SKF__PICKLE_MAX_VALUES);
}

/* Moves past so many bytes, which are then in memory. */
static bool advance(skf__pickle *p, uint64_t bytes)
{
    const size_t all = p->is_whole ? p->size : (size_t)p->file->size;
    if (bytes > all - p->position)
        return damaged(p, "it is truncated");
    const size_t end = p->position + bytes;
    if (end > SKF__PICKLE_MAX_BYTES)
        return skf__fail(SKF_ELIMIT, p->file->who, "%s has a pickle past the limit of %d bytes", p->file->path,
                         SKF__PICKLE_MAX_BYTES);
    if (end > p->size) {
        const size_t size = (size_t)skf__min((int64_t)all, (int64_t)(end + p->size + FIRST_READ));
        if (!SKF__RESERVE(p->bytes, p->room, size) ||
            !skf__input_read(p->file, (int64_t)p->size, p->bytes + p->size, size - p->size))
            return false;
        p->size = size;
    }
    p->position = end;
    return true;
}

static bool read_number(skf__pickle *p, size_t bytes, uint64_t *number)
{
    *number = 0;
    if (!advance(p, bytes))
        return false;
    memcpy(number, p->bytes + p->position - bytes, bytes);
    return true;
}

static bool push_place(machine *m, int32_t place)
{
    if (!within_limit(m->pickle, m->depth) || !SKF__RESERVE(m->stack, m->stack_room, m->depth + 1))
        return false;
    m->stack[m->depth++] = place;
    return true;
}

static bool push(machine *m, skf__pickled value)
{
    skf__pickle *p = m->pickle;
    if (!within_limit(p, p->value_count) || !SKF__RESERVE(p->values, p->value_room, p->value_count + 1))
        return false;
    p->values[p->value_count] = value;
    return push_place(m, (int32_t)p->value_count++);
}

static bool push_integer(machine *m, int64_t integer)
{
    return push(m, (skf__pickled){SKF__PICKLED_INTEGER, .integer = integer});
}

static bool push_text(machine *m, uint64_t length)
{
    const int32_t start = (int32_t)m->pickle->position;
    return advance(m->pickle, length) &&
           push(m, (skf__pickled){SKF__PICKLED_TEXT, .start = start, .length = (int32_t)length});
}

static bool push_line(machine *m)
{
    skf__pickle *p = m->pickle;
    const int32_t start = (int32_t)p->position;
    do
        if (!advance(p, 1))
            return false;
    while (p->bytes[p->position - 1] != '\n');
    return push(m, (skf__pickled){SKF__PICKLED_TEXT, .start = start, .length = (int32_t)p->position - 1 - start});
}

static bool push_long(machine *m, uint64_t bytes)
{
    uint64_t bits;
    if (bytes > sizeof bits)
        return advance(m->pickle, bytes) && push(m, (skf__pickled){.kind = SKF__PICKLED_OTHER});
    const uint64_t sign = bytes > 0 ? (uint64_t)1 << (8 * bytes - 1) : 0;
    return read_number(m->pickle, bytes, &bits) && push_integer(m, (int64_t)((bits ^ sign) - sign));
}

/* Whether so many values lie above the last mark. */
static bool has(const machine *m, size_t count)
{
    for (size_t i = 1; i <= count; i++)
        if (i > m->depth || m->stack[m->depth - i] == MARKED)
            return damaged(m->pickle, "an instruction lacks its operands");
    return true;
}

/* Replaces the top `count` values with one that refers to the first two of them. */
static bool combine(machine *m, skf__pickled_kind kind, size_t count)
{
    if (!has(m, count))
        return false;
    m->depth -= count;
    return push(m, (skf__pickled){kind, .left = m->stack[m->depth], .right = m->stack[m->depth + (count > 1)]});
}

/* Takes the last mark out of the stack, and counts the values above it. */
static bool unmark(machine *m, size_t *count)
{
    for (*count = 0; *count < m->depth; ++*count) {
        int32_t *place = &m->stack[m->depth - 1 - *count];
        if (*place == MARKED) {
            memmove(place, place + 1, *count * sizeof *place);
            m->depth--;
            return true;
        }
    }
    return damaged(m->pickle, "an instruction lacks its mark");
}

/* Moves the top `count` values into a container. */
static bool move_items(machine *m, size_t count, int32_t container)
{
    skf__pickle *p = m->pickle;
    if (!within_limit(p, p->link_count + count) || !SKF__RESERVE(p->links, p->link_room, p->link_count + count + 1))
        return false;
    skf__pickled *target = &p->values[container];
    m->depth -= count;
    for (size_t i = 0; i < count; i++) {
        const int32_t link = (int32_t)++p->link_count;
        p->links[link] = (skf__pickle_link){m->stack[m->depth + i], 0};
        *(target->count++ ? &p->links[target->last].next : &target->first) = link;
        target->last = link;
    }
    return true;
}

static bool make_tuple(machine *m, size_t count)
{
    if (!has(m, count) || !push(m, (skf__pickled){.kind = SKF__PICKLED_LIST}))
        return false;
    const int32_t tuple = m->stack[--m->depth];
    return move_items(m, count, tuple) && push_place(m, tuple);
}

/* Adds the top `count` values to the list or dict below them. What is appended to an object is dropped. */
static bool add_items(machine *m, size_t count, skf__pickled_kind kind)
{
    if (!has(m, count + 1))
        return false;
    const int32_t container = m->stack[m->depth - 1 - count];
    const skf__pickled_kind found = m->pickle->values[container].kind;
    if ((found != kind && found != SKF__PICKLED_CALL) || (kind == SKF__PICKLED_DICT && count % 2))
        return damaged(m->pickle, "items go into something that cannot take them");
    if (found == kind || kind == SKF__PICKLED_DICT)
        return move_items(m, count, container);
    m->depth -= count;
    return true;
}

static bool drop(machine *m, size_t count)
{
    if (!has(m, count))
        return false;
    m->depth -= count;
    return true;
}

static bool remember(machine *m, uint64_t number)
{
    if (number > m->pickle->position)
        return damaged(m->pickle, "a value has a number beyond all before it");
    if (!has(m, 1) || !within_limit(m->pickle, number) || !SKF__RESERVE(m->memo, m->memo_room, number + 1))
        return false;
    while (m->memo_count <= number)
        m->memo[m->memo_count++] = -1;
    m->memo[number] = m->stack[m->depth - 1];
    return true;
}

static bool step(machine *m, uint8_t instruction, uint64_t operand)
{
    size_t count = 0;
    switch (instruction) {
    case PROTO:
    case FRAME:
        return true;
    case MARK:
        return push_place(m, MARKED);
    case POP:
        return drop(m, 1);
    case BUILD: /* an object's attributes */
        return has(m, 2) && drop(m, 1);
    case POP_MARK:
        return unmark(m, &count) && drop(m, count);
    case NONE:
        return push_place(m, 0);
    case NEWTRUE:
    case NEWFALSE:
        return push_integer(m, instruction == NEWTRUE);
    case BININT:
    case BININT1:
    case BININT2:
        return push_integer(m, (int32_t)operand);
    case LONG1:
    case LONG4:
        return push_long(m, operand);
    case BINFLOAT:
        return push(m, (skf__pickled){.kind = SKF__PICKLED_OTHER});
    case BINSTRING:
    case SHORT_BINSTRING:
    case BINUNICODE:
    case SHORT_BINUNICODE:
    case BINUNICODE8:
    case BINBYTES:
    case SHORT_BINBYTES:
    case BINBYTES8:
    case BYTEARRAY8:
        return push_text(m, operand);
    case EMPTY_TUPLE:
    case EMPTY_LIST:
    case EMPTY_SET:
        return make_tuple(m, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return make_tuple(m, (size_t)instruction - TUPLE1 + 1);
    case TUPLE:
    case FROZENSET:
        return unmark(m, &count) && make_tuple(m, count);
    case EMPTY_DICT:
        return push(m, (skf__pickled){.kind = SKF__PICKLED_DICT});
    case APPEND:
        return add_items(m, 1, SKF__PICKLED_LIST);
    case APPENDS:
    case ADDITEMS:
        return unmark(m, &count) && add_items(m, count, SKF__PICKLED_LIST);
    case SETITEM:
        return add_items(m, 2, SKF__PICKLED_DICT);
    case SETITEMS:
        return unmark(m, &count) && add_items(m, count, SKF__PICKLED_DICT);
    case GLOBAL:
        for (; count < 2; count++)
            if (!push_line(m))
                return false;
        return combine(m, SKF__PICKLED_NAME, 2);
    case STACK_GLOBAL:
        return combine(m, SKF__PICKLED_NAME, 2);
    case REDUCE:
    case NEWOBJ:
    case NEWOBJ_EX:
        return combine(m, SKF__PICKLED_CALL, instruction == NEWOBJ_EX ? 3 : 2);
    case BINPERSID:
        return combine(m, SKF__PICKLED_REFERENCE, 1);
    case BINPUT:
    case LONG_BINPUT:
    case MEMOIZE:
        return remember(m, instruction == MEMOIZE ? m->memo_count : operand);
    case BINGET:
    case LONG_BINGET:
        return operand < m->memo_count && m->memo[operand] >= 0
                   ? push_place(m, m->memo[operand])
                   : damaged(m->pickle, "a value is used before it is made");
    default:
        return skf__fail(
            SKF_EFORMAT, m->pickle->file->who,
            "%s has the pickle instruction 0x%02x, which torch.save() does not write with protocols 2 to 5",
            m->pickle->file->path, instruction);
    }
}

bool skf__pickle_read(skf__pickle *pickle, int32_t *root)
{
    machine m = {.pickle = pickle};
    uint64_t instruction = 0, operand;
    bool ok = pickle->value_count > 0 || (push(&m, (skf__pickled){.kind = SKF__PICKLED_NONE}) && drop(&m, 1));
    while (ok && (ok = read_number(pickle, 1, &instruction)) && instruction != STOP)
        ok = read_number(pickle, operand_bytes[instruction], &operand) && step(&m, (uint8_t)instruction, operand);
    ok = ok && has(&m, 1);
    *root = ok ? m.stack[m.depth - 1] : 0;
    skf__free(m.stack);
    skf__free(m.memo);
    return ok;
}

void skf__pickle_free(skf__pickle *pickle)
{
    skf__free(pickle->bytes);
    skf__free(pickle->values);
    skf__free(pickle->links);
}

const skf__pickled *skf__pickle_item(const skf__pickle *pickle, const skf__pickled *list, int32_t index)
{
    if (list->kind != SKF__PICKLED_LIST || index >= list->count)
        return &pickle->values[0];
    int32_t link = list->first;
    while (index-- > 0)
        link = pickle->links[link].next;
    return &pickle->values[pickle->links[link].value];
}

bool skf__pickle_is_text(const skf__pickle *pickle, const skf__pickled *value, const char *text)
{
    return value->kind == SKF__PICKLED_TEXT && (size_t)value->length == strlen(text) &&
           memcmp(pickle->bytes + value->start, text, (size_t)value->length) == 0;
}

skf__pickled_name skf__pickle_name(const skf__pickle *pickle, const skf__pickled *value)
{
    enum { LONGEST_PART = 78 };
    skf__pickled_name name = {""};
    if (value->kind == SKF__PICKLED_CALL)
        value = &pickle->values[value->left];
    if (value->kind != SKF__PICKLED_NAME)
        return name;
    const skf__pickled *module = &pickle->values[value->left], *own = &pickle->values[value->right];
    if (module->kind == SKF__PICKLED_TEXT && own->kind == SKF__PICKLED_TEXT)
        snprintf(name.text, sizeof name.text, "%.*s.%.*s", (int)skf__min(module->length, LONGEST_PART),
                 pickle->bytes + module->start, (int)skf__min(own->length, LONGEST_PART), pickle->bytes + own->start);
    return name;
}
