/* Reading the equation of an Einstein sum. */
#include "ops/linalg/equation.h"

#define WHO "einsum"
enum { CAPITALS = SKF_MAX_RANK, SMALL_LETTERS = CAPITALS + 26, NO_DOTS = -1 };

/* One operand's part of the text, or the result's. */
typedef struct {
    skf__subscripts letters;
    int32_t dots; /* the letters before `...`, or NO_DOTS */
} written;

static char letter_of(int32_t label)
{
    return (char)(label < SMALL_LETTERS ? 'A' + label - CAPITALS : 'a' + label - SMALL_LETTERS);
}

/* Reads up to a comma, an arrow or the end. */
static bool read_part(const char *text, const char **at, written *part)
{
    *part = (written){.dots = NO_DOTS};
    for (; **at && **at != ',' && strncmp(*at, "->", 2) != 0; ++*at) {
        const char c = **at;
        const bool is_capital = c >= 'A' && c <= 'Z';
        if (is_capital || (c >= 'a' && c <= 'z')) {
            if (part->letters.rank == SKF_MAX_RANK)
                return skf__fail(SKF_ELIMIT, WHO, "\"%.80s\" gives a tensor more than %d axes", text, SKF_MAX_RANK);
            part->letters.label[part->letters.rank++] =
                (uint8_t)(is_capital ? CAPITALS + c - 'A' : SMALL_LETTERS + c - 'a');
        } else if (part->dots == NO_DOTS && strncmp(*at, "...", 3) == 0) {
            part->dots = part->letters.rank;
            *at += 2;
        } else if (c != ' ') {
            return skf__fail(SKF_EINVAL, WHO,
                             "character %td of \"%.80s\" is not a letter, nor the one `...` of its part", *at - text,
                             text);
        }
    }
    return true;
}

/* The letters, with `unnamed` axes in place of the dots. */
static skf__subscripts expanded(const written *part, int32_t unnamed)
{
    skf__subscripts all = {0};
    for (int32_t i = 0; i <= part->letters.rank; i++) {
        for (int32_t left = i == part->dots ? unnamed : 0; left > 0; left--)
            all.label[all.rank++] = (uint8_t)(CAPITALS - left);
        if (i < part->letters.rank)
            all.label[all.rank++] = part->letters.label[i];
    }
    return all;
}

static bool note_lengths(skf__equation *equation, int32_t operand, const skf_dims *shape)
{
    const uint8_t *labels = equation->operands[operand].label;
    for (int32_t axis = 0; axis < shape->rank; axis++) {
        const int64_t length = shape->dim[axis];
        int64_t *known = &equation->lengths[labels[axis]];
        for (int32_t earlier = 0; earlier < axis; earlier++)
            if (labels[earlier] == labels[axis] && shape->dim[earlier] != length)
                return skf__fail(SKF_ESHAPE, WHO, "operand %d, %s, repeats %c on axes of different lengths", operand,
                                 SKF__DIMS_TEXT(shape), letter_of(labels[axis]));
        if (length != 1 && *known != 1 && length != *known)
            return skf__fail(SKF_ESHAPE, WHO,
                             "axis %d of operand %d, %s, is %s, which has length %lld in an earlier one", axis, operand,
                             SKF__DIMS_TEXT(shape),
                             labels[axis] < CAPITALS ? "under `...`" : (const char[]){letter_of(labels[axis]), 0},
                             (long long)*known);
        *known = length == 1 ? *known : length;
    }
    return true;
}

static bool read_result(const char *text, const char *at, const int32_t *uses, skf__equation *equation)
{
    int32_t unnamed = 0, rank = 0;
    for (int32_t label = 0; label < CAPITALS; label++)
        unnamed += uses[label] > 0;
    written part = {.dots = 0};
    if (*at) {
        at += strlen("->");
        if (!read_part(text, &at, &part))
            return false;
        if (*at)
            return skf__fail(SKF_EINVAL, WHO, "\"%.80s\" has more than one result", text);
        rank = part.letters.rank;
    } else {
        for (int32_t label = CAPITALS; label < SKF__EINSUM_LABELS; label++)
            if (uses[label] == 1 && rank++ < SKF_MAX_RANK)
                part.letters.label[part.letters.rank++] = (uint8_t)label;
    }
    if (rank + (part.dots == NO_DOTS ? 0 : unnamed) > SKF_MAX_RANK)
        return skf__fail(SKF_ELIMIT, WHO, "\"%.80s\" gives the result more than %d axes", text, SKF_MAX_RANK);
    skf__label_set seen = 0;
    for (int32_t axis = 0; axis < part.letters.rank; axis++) {
        const int32_t label = part.letters.label[axis];
        if (uses[label] == 0 || seen & skf__label_bit(label))
            return skf__fail(SKF_EINVAL, WHO, "the result of \"%.80s\" has %c%s", text, letter_of(label),
                             uses[label] == 0 ? ", which no operand has" : " twice");
        seen |= skf__label_bit(label);
    }
    equation->result = expanded(&part, unnamed);
    return true;
}

bool skf__parse_equation(const char *text, skf__tensor *const *operands, int32_t count, skf__equation *equation)
{
    int32_t uses[SKF__EINSUM_LABELS] = {0};
    for (int32_t label = 0; label < SKF__EINSUM_LABELS; label++)
        equation->lengths[label] = 1;
    equation->count = count;
    const char *at = text;
    for (int32_t i = 0; i < count; i++) {
        const skf_dims *shape = &operands[i]->shape;
        written part;
        if (!read_part(text, &at, &part))
            return false;
        if ((*at == ',') != (i + 1 < count))
            return skf__fail(SKF_EINVAL, WHO, "\"%.80s\" is for %s operands than the %d given", text,
                             *at == ',' ? "more" : "fewer", count);
        at += *at == ',';
        const int32_t unnamed = shape->rank - part.letters.rank;
        if (unnamed < 0 || (unnamed > 0 && part.dots == NO_DOTS))
            return skf__fail(SKF_ESHAPE, WHO, "\"%.80s\" names %d axes of operand %d, which is %s", text,
                             part.letters.rank, i, SKF__DIMS_TEXT(shape));
        equation->operands[i] = expanded(&part, unnamed);
        if (!note_lengths(equation, i, shape))
            return false;
        for (int32_t axis = 0; axis < shape->rank; axis++)
            uses[equation->operands[i].label[axis]]++;
    }
    return read_result(text, at, uses, equation);
}
