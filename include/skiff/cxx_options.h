/** @file
 * Named options in C++20, with the meaning that they have in C.
 *
 * C++'s own designators must follow the order of the fields, cannot nest, and refuse to narrow. So each option becomes
 * an assignment to a scratch struct, from which it is copied at once to the struct of its call:
 *
 *     skf_sgd(m, 1, .nesterov = true, .momentum = 0.9)
 *     skf_sgd_with(m, 1, (options{&scratch}, scratch.nesterov = true, scratch.momentum = 0.9).settled(zeros))
 */
#ifndef SKIFF_CXX_OPTIONS_H
#define SKIFF_CXX_OPTIONS_H

#include "options.h"

/** @cond */
#if defined(__cplusplus) && __cplusplus > 201703L
extern "C++" {
#include <initializer_list>
#include <type_traits>

#include "cxx_syntax.h"

/* Hidden, so that each shared object has its own scratch structs, and a plug-in can be unloaded. */
#pragma GCC visibility push(hidden)
namespace skf__cxx
{

/* An entry of a list in braces. It converts as in an assignment, where braces would refuse to narrow. */
template <typename T> struct entry {
    T value;
    template <typename From>
    requires std::is_convertible_v<From, T>
    constexpr entry(From from) : value(static_cast<T>(from))
    {
    }
};
template <typename T> struct entry<T[2]> {
    entry<T> first, second = 0;
};

/* Stands in for an skf_field, whose dtype C lets `{shape}` leave out without a warning. */
template <typename T>
concept shape_and_dtype = requires(T field)
{
    field.shape, field.dtype;
};
template <shape_and_dtype T> struct entry<T> : T {
    constexpr entry(const T &field = {}) : T(field)
    {
    }
    constexpr entry(decltype(T::shape) dims, decltype(T::dtype) type = {}) : T{dims, type}
    {
    }
};

/* What a list has set: all of an array, of which it gave the first bytes and padded the rest. */
struct assigned {
    const void *start;
    size_t bytes, given_bytes;
};

template <size_t Length> struct position {
    size_t value;
    consteval position(size_t index) : value(index)
    {
        if (index >= Length)
            the_index_is_past_the_end_of_the_option();
    }
    static void the_index_is_past_the_end_of_the_option();
};

template <typename T, size_t Length> struct array;
template <typename T> struct stand_in {
    using type = std::conditional_t<shape_and_dtype<T>, entry<T>, T>;
};
template <typename T, size_t Length> struct stand_in<T[Length]> {
    using type = array<T, Length>;
};

/* Stands in for an array, which C++ cannot assign. It has the same bytes. */
template <typename T, size_t Length> struct array {
    typename stand_in<T>::type items[Length]{};

    array() = default;
    void operator=(const array &) = delete;
    auto &operator[](position<Length> index)
    {
        return items[index.value];
    }
    template <size_t Count> assigned operator=(const entry<T> (&list)[Count])
    {
        static_assert(Count <= Length, "skiff: the list is longer than the option");
        __builtin_memset(static_cast<void *>(items), 0, sizeof items);
        for (size_t i = 0; i < Count; i++)
            if constexpr (std::is_array_v<T>)
                items[i] = {list[i].first, list[i].second};
            else if constexpr (shape_and_dtype<T>)
                items[i] = list[i];
            else
                items[i] = list[i].value;
        return {items, sizeof items, Count * sizeof(T)};
    }
};

inline size_t distance(const void *from, const void *to)
{
    return reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
}

/* An options struct in which each field that takes braces is hidden by its stand-in, one name to a level. */
template <typename Options, int Level> struct fields : fields<Options, Level - 1> {
};
template <typename Options> struct fields<Options, 0> : Options {
    size_t offset_of(const void *place) const
    {
        return distance(static_cast<const Options *>(this), place);
    }
};
#define SKF__STAND_IN(level, name)                                                                         \
    template <typename Options>                                                                            \
    requires std::is_array_v<decltype(Options::name)> || shape_and_dtype<decltype(Options::name)>          \
    struct fields<Options, level> : fields<Options, level - 1> {                                           \
        typename stand_in<decltype(Options::name)>::type name;                                             \
        size_t offset_of(const void *place) const                                                          \
        {                                                                                                  \
            return distance(&name, place) < sizeof name ? offsetof(Options, name) + distance(&name, place) \
                                                        : fields<Options, level - 1>::offset_of(place);    \
        }                                                                                                  \
    };
SKF__NAMES_WITH_BRACES(SKF__STAND_IN)
#undef SKF__STAND_IN
template <typename Options> struct named : fields<Options, braced_name_count> {
};

/* The preprocessor cuts the options at every comma, those in braces too, and puts `lead<0>` before each piece. How
 * that parses depends on what `lead` is, which depends on how the piece starts:
 *
 *     lead<0>.betas = {0.9    a variable template: the scratch struct
 *     lead < 0 > 0.99}        a plain variable, whose two comparisons give the value back
 *     lead<0>{3               a type, for an inner list
 */
struct unchanged {
    constexpr unchanged operator<(int) const
    {
        return {};
    }
    template <typename T> constexpr T operator>(T value) const
    {
        return value;
    }
};
template <typename Options> struct inner_list {
    using type = entry<int32_t[2]>;
};
template <typename Options>
requires shape_and_dtype<decltype(Options::x)>
struct inner_list<Options> {
    using type = entry<decltype(Options::x)>;
};
template <typename Options, start> struct piece {
    static constexpr unchanged lead{};
};
template <typename Options> struct piece<Options, start::name> {
    template <int> static inline __thread named<Options> lead{}; /* nvcc refuses thread_local here */
};
template <typename Options> struct piece<Options, start::brace> {
    template <int> using lead = typename inner_list<Options>::type;
};

/* The options of one call. Each is copied before the next is evaluated, so the call may recur among them. */
template <typename Options> class options
{
    const named<Options> *scratch;
    Options values{};
    bool given[sizeof(Options)]{};

    char *at(size_t offset)
    {
        return reinterpret_cast<char *>(&values) + offset;
    }
    template <typename T> void replace_zero(size_t offset, T zero)
    {
        T value;
        __builtin_memcpy(&value, at(offset), sizeof value);
        if (value == 0)
            __builtin_memcpy(at(offset), &zero, sizeof zero);
    }

  public:
    explicit options(const named<Options> *from = nullptr) : scratch(from)
    {
    }
    options &operator,(assigned field)
    {
        const size_t offset = scratch->offset_of(field.start);
        __builtin_memcpy(at(offset), field.start, field.bytes);
        __builtin_memset(given + offset, false, field.bytes);
        __builtin_memset(given + offset, true, field.given_bytes);
        return *this;
    }
    template <typename T> options &operator,(const T &field)
    {
        return (*this, assigned{&field, sizeof(T), sizeof(T)});
    }
    const Options *settled(std::initializer_list<skf__field> zeros)
    {
        values.struct_size = sizeof values;
        for (const skf__field &field : zeros) {
            if (!given[field.offset])
                continue;
            if (field.kind == SKF__INT32)
                replace_zero<int32_t>(field.offset, SKF__INTEGER_ZERO);
            else if (field.kind == SKF__INT64)
                replace_zero<int64_t>(field.offset, SKF__INTEGER_ZERO);
            else
                replace_zero<double>(field.offset, SKF_ZERO);
        }
        return &values;
    }
};

} // namespace skf__cxx
#pragma GCC visibility pop
}

/* Each scan of the result handles one more piece. No struct can take as many as 64. */
/* clang-format off */
#define SKF__PIECES(type, call, text, ...) \
    , ::skf__cxx::piece<type, ::skf__cxx::start_of(#text)>::lead<call> text \
    __VA_OPT__(SKF__LATER SKF__EMPTY_CALL(type, call, __VA_ARGS__))
#define SKF__LATER() SKF__PIECES
#define SKF__EMPTY_CALL ()
#define SKF__SCAN(...) __VA_ARGS__
#define SKF__SCAN_4(...) SKF__SCAN(SKF__SCAN(SKF__SCAN(SKF__SCAN(__VA_ARGS__))))
#define SKF__SCAN_16(...) SKF__SCAN_4(SKF__SCAN_4(SKF__SCAN_4(SKF__SCAN_4(__VA_ARGS__))))
#define SKF__SCAN_64(...) SKF__SCAN_16(SKF__SCAN_16(SKF__SCAN_16(SKF__SCAN_16(__VA_ARGS__))))

/* The scratch struct keeps a pointer to a temporary among the options, but is not read again. */
#if defined(__clang__) && __clang_major__ >= 19
#define SKF__MAY_DANGLE(...) \
    _Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \"-Wunknown-warning-option\"") \
    _Pragma("clang diagnostic ignored \"-Wdangling-assignment\"") \
    _Pragma("clang diagnostic ignored \"-Wdangling-assignment-gsl\"") __VA_ARGS__ _Pragma("clang diagnostic pop")
#else
#define SKF__MAY_DANGLE(...) __VA_ARGS__
#endif

/* Each call has a scratch struct of its own, since two calls in one expression may be unsequenced. */
#define SKF__GATHER(type, call, ...) \
    (::skf__cxx::checked<::skf__cxx::options<type>, ::skf__cxx::fault_in(#__VA_ARGS__)> \
         {__VA_OPT__(&::skf__cxx::piece<type, ::skf__cxx::start::name>::lead<call>)} \
     __VA_OPT__(SKF__MAY_DANGLE(SKF__SCAN_64(SKF__PIECES(type, call, __VA_ARGS__)))))
#define SKF__PLAIN_OPTIONS(type, ...) SKF__GATHER(type, __COUNTER__, __VA_ARGS__).settled({})
#define SKF__PRESET_OPTIONS(type, ...) \
    SKF__GATHER(type, __COUNTER__, __VA_ARGS__).settled({SKF__ZEROS_##type(SKF__LOCATE, type)})
/* clang-format on */

#elif defined(__cplusplus)
extern "C++" {
template <typename Options> const Options *skf__before_cxx20()
{
    static_assert(sizeof(Options) == 0, "skiff: this macro takes named options, which need -std=c++20. Before C++20, "
                                        "call the function whose name ends in _with");
    return nullptr;
}
}
#define SKF__PLAIN_OPTIONS(type, ...) skf__before_cxx20<type>()
#define SKF__PRESET_OPTIONS(type, ...) skf__before_cxx20<type>()
#endif
/** @endcond */

#endif
