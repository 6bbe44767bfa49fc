/* error.h: a fallible function returns false and describes the cause in the caller's Error. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H
#include <stdbool.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef struct {
    char message[2048];
} Error;

PRINTF_LIKE(2) void error_write(Error *err, const char *format, ...);
PRINTF_LIKE(2) void error_prepend(Error *err, const char *format, ...);

/* Both evaluate to false, for `return error_set(...)`. They are macros so that the compiler and
 * the static analyser can see that. error_wrap puts "context: " before the message. */
#define error_set(...) (error_write(__VA_ARGS__), error_result())
#define error_wrap(...) (error_prepend(__VA_ARGS__), error_result())
static inline bool error_result(void) { return false; }

/* Ends the error with ": run `COMMAND`", and returns false. The command runs tools/SCRIPT, wherever
 * this program's copy of it is, on one argument. */
bool error_suggest_tool(Error *err, const char *script, const char *argument);

#endif
