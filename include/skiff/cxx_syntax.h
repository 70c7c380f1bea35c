/** @file
 * Reads the text of a call's named options while C++20 is compiled, to say what is wrong with it. */
#ifndef SKIFF_CXX_SYNTAX_H
#define SKIFF_CXX_SYNTAX_H

/** @cond */
#if defined(__cplusplus) && __cplusplus > 201703L
#pragma GCC visibility push(hidden)
namespace skf__cxx
{

/* The options that are arrays or an skf_field, numbered from 1. */
/* clang-format off */
#define SKF__NAMES_WITH_BRACES(F) \
    F(1, betas) F(2, dilations) F(3, extra) F(4, kernels) F(5, mean) F(6, momentums) F(7, output_paddings) \
    F(8, paddings) F(9, ratio) F(10, scale) F(11, scales) F(12, sizes) F(13, std) F(14, strides) F(15, x) F(16, y)
/* clang-format on */
#define SKF__SPELL(number, name) #name,
inline constexpr const char *braced_names[] = {SKF__NAMES_WITH_BRACES(SKF__SPELL)};
inline constexpr int braced_name_count = sizeof braced_names / sizeof *braced_names;
#undef SKF__SPELL

enum class start { name, brace, value };
enum class fault { none, no_name, no_value, not_an_array, inner_designator, last_comma };

constexpr bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

constexpr bool is_in_word(char c)
{
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

constexpr start start_of(const char *text)
{
    return text[0] == '.' && !is_digit(text[1]) ? start::name : text[0] == '{' ? start::brace : start::value;
}

constexpr const char *after_space(const char *at)
{
    return at + (*at == ' ');
}

/* `at` is the R of R"delimiter(...)delimiter". */
constexpr const char *end_of_raw_string(const char *at)
{
    const char *delimiter = at + 2;
    for (at = delimiter; at[1]; at++) {
        int length = 0;
        while (*at == ')' && delimiter[length] != '(' && at[1 + length] == delimiter[length])
            length++;
        if (*at == ')' && delimiter[length] == '(' && at[1 + length] == '"')
            return at + 1 + length;
    }
    return at;
}

/* The last character of the string or character literal that starts here, or else `at`. */
constexpr const char *end_of_literal(const char *at)
{
    if (at[0] == 'R' && at[1] == '"')
        return end_of_raw_string(at);
    if (at[0] == '\'') {
        const char *last = at + 2 + (at[1] == '\\');
        return *last == '\'' ? last : at;
    }
    if (at[0] == '"')
        for (at++; *at != '"' && at[1]; at++)
            at += *at == '\\';
    return at;
}

constexpr bool starts_with_word(const char *text, const char *word)
{
    while (*word && *text == *word)
        text++, word++;
    return !*word && !is_in_word(*text);
}

/* A subscript on any other name would write through a pointer. */
constexpr bool names_an_array(const char *text)
{
    bool found = starts_with_word(text, "dim");
    for (const char *name : braced_names)
        found = found || starts_with_word(text, name);
    return found;
}

/* Checks that an option starts like `.a[1].b =`. */
constexpr fault fault_in_name(const char *at)
{
    if (start_of(at) != start::name)
        return fault::no_name;
    const char *name = at;
    for (int brackets = 0; *at && (brackets > 0 || *at == '[' || *at == '.' || *at == ' ' || is_in_word(*at)); at++) {
        if (brackets == 0 && *at == '.')
            name = after_space(at + 1);
        if (brackets == 0 && *at == '[' && !names_an_array(name))
            return fault::not_an_array;
        brackets += (*at == '[') - (*at == ']');
    }
    return at[0] == '=' && at[1] != '=' ? fault::none : fault::no_value;
}

constexpr fault fault_in(const char *text)
{
    fault found = *text ? fault_in_name(text) : fault::none;
    int parentheses = 0, braces = 0;
    for (const char *at = text; *at && found == fault::none; at = end_of_literal(at) + 1) {
        parentheses += (*at == '(') - (*at == ')');
        if (parentheses > 0)
            continue;
        braces += (*at == '{') - (*at == '}');
        if (*at != '{' && *at != ',')
            continue;
        const char *next = after_space(at + 1);
        if (braces == 0)
            found = *next ? fault_in_name(next) : fault::none;
        else if (start_of(next) == start::name || *next == '[')
            found = fault::inner_designator;
        else if (*at == ',' && *next == '}')
            found = fault::last_comma;
    }
    return found;
}

template <typename T, fault Fault> struct explanation {
    static_assert(Fault != fault::no_name, "skiff: an option needs its name, as in `.eps = 0`. If a comma in <> or {} "
                                           "has split an argument, put parentheses around that argument");
    static_assert(Fault != fault::no_value, "skiff: an option needs a value, as in `.shuffle = true`");
    static_assert(Fault != fault::not_an_array, "skiff: this option is not an array, so it takes no subscript");
    static_assert(Fault != fault::inner_designator, "skiff: C++ takes no designators inside the braces of an option. "
                                                    "Write `.x.dtype = ...` or `.extra[1] = ...`");
    static_assert(Fault != fault::last_comma, "skiff: in C++, the list of an option cannot end with a comma");
    using type = T;
};
/* T, unless there is a fault. */
template <typename T, fault Fault> using checked = typename explanation<T, Fault>::type;

} // namespace skf__cxx
#pragma GCC visibility pop
#endif
/** @endcond */

#endif
