/* faults.h: cmocka for C++, and an assertion that a mistake stops the program with its cause. */
#ifndef TESTS_EMULATOR_CHECKS_FAULTS_H
#define TESTS_EMULATOR_CHECKS_FAULTS_H
#include <functional>
#include <string>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <cstdarg>
extern "C" {
#include <cmocka.h>
}

/* Makes the mistake in a child process, which must fail and print `message`. */
inline void expect_fault(const char *message, const std::function<void()> &mistake) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        rlimit no_core = {};
        setrlimit(RLIMIT_CORE, &no_core);
        dup2(ends[1], STDERR_FILENO);
        mistake();
        _exit(0);
    }
    close(ends[1]);
    std::string printed;
    char chunk[256];
    for (ssize_t n; (n = read(ends[0], chunk, sizeof chunk)) > 0;) printed.append(chunk, n);
    close(ends[0]);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status == 0 || printed.find(message) == std::string::npos)
        fail_msg("expected \"%s\", got \"%s\" and status %d", message, printed.c_str(), status);
}

#endif
