/** @file
 * What the macros for lists, numbers and typed pointers stand for in C++, which has no compound literals or _Generic.
 */
#ifndef SKIFF_CXX_VALUES_H
#define SKIFF_CXX_VALUES_H

#include "tensor.h"

/** @cond */
#ifdef __cplusplus
extern "C++" {
#include <initializer_list>
#include <type_traits>

namespace skf__cxx
{

/* Every list here is given in braces, so that it is evaluated from left to right, as C compilers do. */
struct dims {
    skf_dims value;
    template <typename... Sizes>
    constexpr dims(Sizes... sizes) : value{{static_cast<int64_t>(sizes)...}, static_cast<int32_t>(sizeof...(Sizes))}
    {
    }
    constexpr skf_dims copy() const
    {
        return value;
    }
};
#define SKF__LITERAL_DIMS(...) (::skf__cxx::dims{__VA_ARGS__}.copy())

template <typename Result, typename T, typename Item>
Result call_with_list(Result (*function)(T *, size_t), std::initializer_list<Item> list)
{
    return function(list.begin(), list.size());
}
#define SKF__LIST_CALL(fn, type, ...) skf__cxx::call_with_list(fn, std::initializer_list<type>{__VA_ARGS__})

template <typename T> T *pointer(T *data)
{
    return data;
}
inline void *pointer(decltype(nullptr))
{
    return nullptr;
}

#if __cplusplus > 201703L
/* A temporary ends with its statement, and freed floats would pass for data, so only a named one gives a pointer. */
template <size_t Count> struct floats {
    float items[Count];
    template <typename... From> constexpr floats(From... from) : items{static_cast<float>(from)...}
    {
    }
    constexpr float operator[](size_t index) const
    {
        return items[index];
    }
    constexpr operator const float *() const &
    {
        return items;
    }
    operator const float *() const &&
    {
        static_assert(Count == 0, "skiff: in C++, this pointer could outlive its SKF_FLOATS. Give them a name first: "
                                  "`const auto values = SKF_FLOATS(...);`");
        return nullptr;
    }
    operator const void *() const && /* for memcpy() and skf_from_with() */
    {
        return items;
    }
};
template <typename... From> floats(From...) -> floats<sizeof...(From)>;
template <size_t Count> const float *pointer(const floats<Count> &data)
{
    return data.items;
}
#define SKF__LITERAL_FLOATS(...) (::skf__cxx::floats{__VA_ARGS__})

/* Functions take these as a plain pointer. Compilers warn of one that outlives a temporary array. */
using tensors = skf_tensor[];
template <typename T> using constant = const T &;
#define SKF__LITERAL_TENSORS(...) \
    (static_cast<::skf__cxx::constant<decltype(::skf__cxx::tensors{__VA_ARGS__})>>(::skf__cxx::tensors{__VA_ARGS__}))
#else
#define SKF__LITERAL_FLOATS(...) ((const float[]){__VA_ARGS__})
#define SKF__LITERAL_TENSORS(...) ((const skf_tensor[]){__VA_ARGS__})
#endif

/* The dtype that a pointer to T tells, negated if it is unsigned, or else 0. A std::array counts as an array. */
template <typename T, typename = void> struct told : std::integral_constant<int, 0> {
};
template <typename T> struct told_by : told<typename std::remove_cv<typename std::remove_all_extents<T>::type>::type> {
};
template <> struct told<float> : std::integral_constant<int, SKF_F32> {
};
template <> struct told<double> : std::integral_constant<int, SKF_F64> {
};
template <typename T>
struct told<T, typename std::enable_if<std::is_integral<T>::value>::type>
    : std::integral_constant<int, (std::is_signed<T>::value ? 1 : -1) *
                                      (SKF_I64 * (sizeof(T) == 8) + SKF_I32 * (sizeof(T) == 4))> {
};
template <typename T>
struct told<T, typename std::enable_if<std::is_enum<T>::value>::type> : told<typename std::underlying_type<T>::type> {
};
template <template <typename, size_t> class Array, typename T, size_t Length>
struct told<Array<T, Length>, typename std::enable_if<sizeof(Array<T, Length>) == sizeof(T) * Length>::type>
    : told_by<T> {
};

template <typename T> told_by<T> tell(T *);
#define SKF__TYPED(fn, data, ...) \
    fn(::skf__cxx::pointer(data), decltype(::skf__cxx::tell(::skf__cxx::pointer(data)))::value, __VA_ARGS__)

} // namespace skf__cxx

template <typename T> inline skf_status skf_read(skf_tensor t, T *row_major, size_t bytes)
{
    return SKF__TYPED(skf__read_typed, row_major, t, bytes);
}

template <typename T, typename = typename std::enable_if<std::is_integral<T>::value || std::is_enum<T>::value>::type>
inline skf_tensor skf_scalar(T value)
{
    return value > T() ? skf__scalar_unsigned(static_cast<uint64_t>(value))
                       : skf_scalar_integer(static_cast<int64_t>(value));
}
}
#endif
/** @endcond */

#endif
